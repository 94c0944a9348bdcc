#include "audit/verifier.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "common/file.h"

#define SEAL_MAX (4 * KIB)
#define NOT_A_RECORD "this is not a whole record: it was edited or cut off"

/* What the last line read says of the lines after it. */
enum closing {
    OPEN,
    FILE_CLOSED,
    CHAIN_CLOSED,
};

/* Functions that take this return false at a fault, which they leave in the finding. */
struct check {
    const struct audit_trust *trust;
    struct audit_finding *found;
    struct error *fault;

    bool has_seal, live;
    struct chain_seal seal;
    uint64_t may_lack; /* the last file that retention has said it removes */

    bool alone;    /* the file's first line is believed as to which file it is */
    uint64_t file; /* the number of the one being read */
    struct chain_hash head;
    enum closing closing;
};

static void point_at(struct check *check, const char *path, uint64_t line)
{
    mem_free(check->found->path);
    check->found->path = mem_strdup(path);
    check->found->line = line;
}

/* Of a chain's notes, the one that goes furthest holds. */
static bool read_note(struct check *check, struct span text)
{
    uint64_t last;
    REQUIRE(chain_parse_pruning(text, check->found->chain, &check->trust->key, &last));
    check->may_lack = MAX(check->may_lack, last);
    return true;
}

static bool parse_seal_file(struct check *check, struct span contents)
{
    return chain_parse_seal(chain_take_seal(&contents), check->found->chain, &check->trust->key,
                            &check->seal) &&
           (!contents.len || read_note(check, contents));
}

static bool read_seal(struct check *check, int fd, const char *path)
{
    check->live = chain_seal_is_held(fd);

    /* A live broker rewrites its seal in place, so one read may catch it half done. */
    for (int tries = 3; tries > 0 && !check->has_seal; tries--) {
        char text[SEAL_MAX];
        ssize_t len = pread(fd, text, sizeof text, 0);
        /* A broker can die between making its seal and writing it. That is no seal yet. */
        if (len == 0)
            return true;
        check->has_seal = len > 0 && parse_seal_file(check, span_make(text, (size_t)len));
        if (!check->has_seal)
            usleep(10 * 1000);
    }
    if (check->has_seal)
        return true;
    point_at(check, path, 0);
    return FAIL(check->fault, "this seal was edited, or the chain is signed with another key");
}

/* The seal is read before the log, which a live broker can only lengthen meanwhile. */
static bool find_seal(struct check *check)
{
    const struct audit_trust *trust = check->trust;
    for (size_t i = 0; i < COUNT_OF(trust->seal_directories) && trust->seal_directories[i]; i++) {
        AUTO_FREE char *path = chain_seal_path(trust->seal_directories[i], check->found->chain);
        AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        if (fd >= 0)
            return read_seal(check, fd, path);
        if (errno != ENOENT && errno != ENOTDIR)
            return FAIL_ERRNO(check->fault, "cannot read %s", path);
    }
    return true;
}

static bool find_pruning(struct check *check)
{
    const struct audit_trust *trust = check->trust;
    for (size_t i = 0; i < COUNT_OF(trust->seal_directories) && trust->seal_directories[i]; i++) {
        AUTO_FREE char *path = chain_pruning_path(trust->seal_directories[i], check->found->chain);
        AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        AUTO_BUF struct buf text = {0};
        if (fd < 0)
            continue;
        if (file_read_fd(fd, SEAL_MAX, &text, check->fault) && read_note(check, buf_span(&text)))
            return true;
        point_at(check, path, 0);
        return FAIL(check->fault,
                    "this note of what retention removed was edited, or is not signed "
                    "with the chain's key");
    }
    return true;
}

/* Asked last, so that a fault in the log itself is the one reported. */
static bool check_has_seal(struct check *check)
{
    if (check->has_seal || !check->trust->needs_seal)
        return true;
    AUTO_FREE char *path = chain_seal_path(check->trust->seal_directories[0], check->found->chain);
    point_at(check, path, 0);
    return FAIL(check->fault, "the chain's seal is missing, so its end may have been cut off");
}

static bool check_header_fields(struct check *check, json_t *header)
{
    const char *chain, *previous = NULL;
    json_int_t version, file;
    int64_t started;
    struct span instance;
    struct chain_hash before = {0};

    if (json_unpack(header, "{s:I}", "version", &version) == 0 && version != CHAIN_VERSION)
        return FAIL(check->fault, "format version %lld is unknown; a newer Postern may read it",
                    version);
    if (json_unpack(header, "{s:I,s:s,s:I,s?s}", "version", &version, "chain", &chain, "file",
                    &file, "previous", &previous) < 0 ||
        file < 1 || !chain_parse_name(span_of(chain), &started, &instance) ||
        (file > 1 && !chain_parse_hash(span_of(previous), &before)))
        return FAIL(check->fault, "the file's first record was edited, removed or moved");

    if (check->alone) {
        check->found->chain = mem_strdup(chain);
        check->file = (uint64_t)file;
        check->head = before;
        return find_seal(check);
    }
    if (strcmp(chain, check->found->chain) != 0 || (uint64_t)file != check->file)
        return FAIL(check->fault, "it says that it is file %lld of %s: it was renamed or edited",
                    file, chain);
    /* With the file before it pruned, it is the next checkpoint that vouches for this hash. */
    if (check->file == check->found->pruned + 1)
        check->head = before;
    return memcmp(&before, &check->head, sizeof before) == 0 ||
           FAIL(check->fault, "it does not go on from the file before it: records were removed "
                              "from the end of that one, or edited");
}

static bool check_header(struct check *check, struct span text)
{
    json_t *header = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    bool good = check_header_fields(check, header);
    json_decref(header);
    return good;
}

static bool check_checkpoint(struct check *check, const struct chain_line *line,
                             const struct chain_hash *previous)
{
    struct audit_finding *found = check->found;
    if (!chain_is_signed(line, previous, &check->trust->key))
        return FAIL(check->fault,
                    "this checkpoint's signature is wrong: it or one of the %" PRIu64
                    " records before it was rewritten, or the chain is signed with another key",
                    found->unsealed - 1);
    found->unsealed = 0;
    if (span_search(line->body, SPAN(",\"reason\":\"stop\"")) < line->body.len)
        check->closing = CHAIN_CLOSED;
    else if (span_search(line->body, SPAN(",\"reason\":\"rotate\"")) < line->body.len)
        check->closing = FILE_CLOSED;
    return true;
}

static bool check_line(struct check *check, struct span text)
{
    struct audit_finding *found = check->found;
    struct chain_line line;
    if (check->closing != OPEN)
        return FAIL(check->fault, "this line was added after the last checkpoint");
    if (!chain_parse_line(text, &line))
        return FAIL(check->fault, NOT_A_RECORD);
    REQUIRE(found->line > 1 || check_header(check, text));

    struct chain_hash previous = check->head;
    if (!chain_follow(&line, &check->head))
        return FAIL(check->fault, "this record does not follow the one before it: it was edited, "
                                  "moved or repeated, or records were removed here");
    found->records++;
    found->unsealed++;
    REQUIRE(!span_equal(line.event, SPAN("checkpoint")) ||
            check_checkpoint(check, &line, &previous));

    if (check->file == check->seal.file && found->line == check->seal.line &&
        memcmp(&check->head, &check->seal.hash, sizeof check->head) != 0)
        return FAIL(check->fault, "this is not the checkpoint that the seal names: it or one of "
                                  "the records since the checkpoint before was rewritten");
    return true;
}

/* Only the end of a chain, beyond its seal, can be short for an innocent reason. */
static bool check_end_of_file(struct check *check, bool is_last)
{
    struct audit_finding *found = check->found;
    bool short_of_seal = check->file == check->seal.file && found->line < check->seal.line;
    bool has_successor = !is_last || check->file < check->seal.file;
    bool may_be_torn = check->has_seal && !has_successor && check->closing == OPEN;

    found->line++;
    if (found->torn && (short_of_seal || !may_be_torn))
        return FAIL(check->fault, NOT_A_RECORD);
    if (short_of_seal)
        return FAIL(check->fault,
                    "the file ends before this line, but was sealed up to line %" PRIu64
                    ": records were cut from its end",
                    check->seal.line);
    if (found->line == 1 && (has_successor || !check->has_seal))
        return FAIL(check->fault, "the file is empty");
    if (check->alone && has_successor && check->closing == OPEN)
        return FAIL(check->fault, "the file ends without its last checkpoint: records were cut "
                                  "from its end");
    found->line--;
    return true;
}

static bool check_file(struct check *check, const char *path, bool is_last)
{
    AUTO(audit_lines_free) struct audit_lines lines = {.path = mem_strdup(path)};
    struct span text;
    enum audit_got got;

    point_at(check, path, 0);
    if (check->closing == FILE_CLOSED)
        check->closing = OPEN;
    while ((got = audit_lines_next(&lines, &text, check->fault)) == AUDIT_LINE) {
        check->found->line = lines.number;
        REQUIRE(check_line(check, text));
    }
    check->found->torn = got == AUDIT_TORN;
    return got != AUDIT_BROKEN && check_end_of_file(check, is_last);
}

static bool is_absent(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

/* The number of the first of the listed files that is still there, or UINT64_MAX. */
static uint64_t first_present(const char *directory, const struct audit_chain *chain)
{
    for (size_t i = 0; i < chain->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(directory, chain->name, chain->files[i]);
        if (!is_absent(path))
            return chain->files[i];
    }
    return UINT64_MAX;
}

/* The seal is newer than the listing, so it may know of later files. */
static bool check_files(struct check *check, const char *directory, const struct audit_chain *chain)
{
    uint64_t last = chain->file_count ? chain->files[chain->file_count - 1] : 0;
    last = MAX(last, check->seal.file);
    for (check->file = check->found->pruned + 1; check->file <= last; check->file++) {
        AUTO_FREE char *path = chain_file_path(directory, chain->name, check->file);
        if (is_absent(path)) {
            point_at(check, path, 0);
            return FAIL(check->fault, "this file of the chain was removed, and not by retention");
        }
        REQUIRE(check_file(check, path, check->file == last));
    }
    return true;
}

static enum audit_state final_state(const struct check *check)
{
    if (check->closing == CHAIN_CLOSED)
        return AUDIT_CLOSED;
    if (check->alone && check->closing == FILE_CLOSED)
        return AUDIT_CONTINUED;
    if (check->found->pruned && !check->found->records && !check->live)
        return AUDIT_PRUNED;
    if (!check->has_seal)
        return AUDIT_UNKNOWN;
    return check->live ? AUDIT_LIVE : AUDIT_CRASHED;
}

/* A file that retention has yet to remove is checked like any other, since readers show it. */
static void check_from(const struct audit_trust *trust, const char *directory,
                       const struct audit_chain *chain, uint64_t first,
                       struct audit_finding *finding)
{
    struct check check = {.trust = trust, .found = finding, .fault = &finding->fault};
    finding->chain = mem_strdup(chain->name);
    finding->path = chain_file_path(directory, chain->name, 1);
    bool good = find_pruning(&check) && find_seal(&check);
    if (good && !check.has_seal && first == UINT64_MAX) {
        finding->state = AUDIT_GONE;
        return;
    }
    finding->pruned = MIN(check.may_lack, first - 1);
    good = good && check_files(&check, directory, chain) && check_has_seal(&check);
    finding->state = good ? final_state(&check) : AUDIT_FAULTY;
}

/* Retention may take files away during a check, which then starts again. */
void audit_check_chain(const struct audit_trust *trust, const char *directory,
                       const struct audit_chain *chain, struct audit_finding *finding)
{
    for (uint64_t first = first_present(directory, chain);; audit_finding_free(finding)) {
        check_from(trust, directory, chain, first, finding);
        uint64_t now_first = first_present(directory, chain);
        if (finding->state != AUDIT_FAULTY || now_first <= first)
            return;
        first = now_first;
    }
}

void audit_check_file(const struct audit_trust *trust, const char *path,
                      struct audit_finding *finding)
{
    struct check check = {
        .trust = trust, .found = finding, .fault = &finding->fault, .alone = true};
    bool good = check_file(&check, path, true) && check_has_seal(&check);
    finding->state = good ? final_state(&check) : AUDIT_FAULTY;
}

void audit_finding_free(struct audit_finding *finding)
{
    mem_free(finding->chain);
    mem_free(finding->path);
    *finding = (struct audit_finding){0};
}
