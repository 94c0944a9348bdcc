#include "audit/verifier.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "common/file.h"

#define NOT_A_RECORD "this is not a whole record: it was edited or cut off"

/* Whether the last line that was read allows more lines. */
enum closing {
    OPEN,
    FILE_CLOSED,
    CHAIN_CLOSED,
};

/* A fault in the log is an error like any other, and the finding has its file and line. */
struct verifier {
    const struct audit_trust *trust;
    struct audit_finding *finding;

    bool has_seal, is_live;
    struct chain_seal seal;
    uint64_t last_pruned; /* the last file that a prune marker covers */

    bool is_lone_file; /* its first line is trusted for the chain's name and the file's number */
    uint64_t file;     /* the number of the file being read */
    struct chain_hash head;
    enum closing closing;
};

static void point_at(struct verifier *verifier, const char *path, uint64_t line)
{
    mem_free(verifier->finding->path);
    verifier->finding->path = mem_strdup(path);
    verifier->finding->line = line;
}

/* A chain can have two prune markers. The one that goes further counts. */
static bool read_marker(struct verifier *verifier, struct span text)
{
    uint64_t last;
    REQUIRE(chain_parse_marker(text, verifier->finding->chain, &verifier->trust->key, &last));
    verifier->last_pruned = MAX(verifier->last_pruned, last);
    return true;
}

static bool parse_seal_file(struct verifier *verifier, struct span contents)
{
    return chain_parse_seal(chain_take_seal(&contents), verifier->finding->chain,
                            &verifier->trust->key, &verifier->seal) &&
           (!contents.len || read_marker(verifier, contents));
}

static bool read_seal(struct verifier *verifier, int fd, const char *path, struct error *err)
{
    verifier->is_live = chain_seal_is_held(fd);

    /* A live broker rewrites its seal in place, so one read may catch it half done. */
    for (int tries = 3; tries > 0 && !verifier->has_seal; tries--) {
        char text[CHAIN_SEAL_FILE_MAX];
        ssize_t len = pread(fd, text, sizeof text, 0);
        /* A broker can die between making its seal and writing it. That is no seal yet. */
        if (len == 0)
            return true;
        verifier->has_seal = len > 0 && parse_seal_file(verifier, span_make(text, (size_t)len));
        if (!verifier->has_seal)
            usleep(10 * 1000);
    }
    if (verifier->has_seal)
        return true;
    point_at(verifier, path, 0);
    return FAIL(err, "this seal was edited, or the chain is signed with another key");
}

/* The seal is read before the log, which a live broker can only lengthen meanwhile. */
static bool find_seal(struct verifier *verifier, struct error *err)
{
    const struct audit_trust *trust = verifier->trust;
    for (size_t i = 0; i < COUNT_OF(trust->seal_directories) && trust->seal_directories[i]; i++) {
        AUTO_FREE char *path =
            chain_seal_path(trust->seal_directories[i], verifier->finding->chain);
        AUTO_FD int fd = audit_file_open(path);
        if (fd >= 0)
            return read_seal(verifier, fd, path, err);
        if (errno != ENOENT && errno != ENOTDIR)
            return FAIL_ERRNO(err, "cannot read %s", path);
    }
    return true;
}

static bool find_marker(struct verifier *verifier, struct error *err)
{
    const struct audit_trust *trust = verifier->trust;
    for (size_t i = 0; i < COUNT_OF(trust->seal_directories) && trust->seal_directories[i]; i++) {
        AUTO_FREE char *path =
            chain_marker_path(trust->seal_directories[i], verifier->finding->chain);
        AUTO_FD int fd = audit_file_open(path);
        AUTO_BUF struct buf text = {0};
        if (fd < 0)
            continue;
        if (file_read_fd(fd, CHAIN_SEAL_FILE_MAX, &text, err) &&
            read_marker(verifier, buf_span(&text)))
            return true;
        point_at(verifier, path, 0);
        return FAIL(err, "this prune marker was edited, or is not signed with the chain's key");
    }
    return true;
}

/* Checked last, so that a fault in the log itself is the one reported. */
static bool check_has_seal(struct verifier *verifier, struct error *err)
{
    if (verifier->has_seal || !verifier->trust->needs_seal)
        return true;
    AUTO_FREE char *path =
        chain_seal_path(verifier->trust->seal_directories[0], verifier->finding->chain);
    point_at(verifier, path, 0);
    return FAIL(err, "the chain's seal is missing, so its end may have been cut off");
}

static bool check_header_fields(struct verifier *verifier, json_t *header, struct error *err)
{
    const char *chain, *previous = NULL;
    json_int_t version, file;
    int64_t started;
    struct span instance;
    struct chain_hash before = {0};

    if (json_unpack(header, "{s:I}", "version", &version) == 0 && version != CHAIN_VERSION)
        return FAIL(err, "format version %lld is unknown; a newer Postern may read it", version);
    if (json_unpack(header, "{s:I,s:s,s:I,s?s}", "version", &version, "chain", &chain, "file",
                    &file, "previous", &previous) < 0 ||
        file < 1 || !chain_parse_name(span_of(chain), &started, &instance) ||
        (file > 1 && !chain_parse_hash(span_of(previous), &before)))
        return FAIL(err, "the file's first record was edited, removed or moved");

    if (verifier->is_lone_file) {
        verifier->finding->chain = mem_strdup(chain);
        verifier->file = (uint64_t)file;
        verifier->head = before;
        return find_seal(verifier, err);
    }
    if (strcmp(chain, verifier->finding->chain) != 0 || (uint64_t)file != verifier->file)
        return FAIL(err, "it says that it is file %lld of %s: it was renamed or edited", file,
                    chain);
    /* With the file before it pruned, it is the next checkpoint that vouches for this hash. */
    if (verifier->file == verifier->finding->pruned + 1)
        verifier->head = before;
    return memcmp(&before, &verifier->head, sizeof before) == 0 ||
           FAIL(err, "it does not go on from the file before it: records were removed "
                     "from the end of that one, or edited");
}

static bool check_header(struct verifier *verifier, struct span text, struct error *err)
{
    json_t *header = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    bool good = check_header_fields(verifier, header, err);
    json_decref(header);
    return good;
}

static bool check_checkpoint(struct verifier *verifier, const struct chain_line *line,
                             const struct chain_hash *previous, struct error *err)
{
    struct audit_finding *finding = verifier->finding;
    if (!chain_is_signed(line, previous, &verifier->trust->key))
        return FAIL(err,
                    "this checkpoint's signature is wrong: it or one of the %" PRIu64
                    " records before it was rewritten, or the chain is signed with another key",
                    finding->unsealed - 1);
    finding->unsealed = 0;
    if (span_search(line->body, SPAN(",\"reason\":\"stop\"")) < line->body.len)
        verifier->closing = CHAIN_CLOSED;
    else if (span_search(line->body, SPAN(",\"reason\":\"rotate\"")) < line->body.len)
        verifier->closing = FILE_CLOSED;
    return true;
}

static bool check_line(struct verifier *verifier, struct span text, struct error *err)
{
    struct audit_finding *finding = verifier->finding;
    struct chain_line line;
    if (verifier->closing != OPEN)
        return FAIL(err, "this line was added after the last checkpoint");
    if (!chain_parse_line(text, &line))
        return FAIL(err, NOT_A_RECORD);
    TRY(finding->line > 1 || check_header(verifier, text, err));

    struct chain_hash previous = verifier->head;
    if (!chain_follow(&line, &verifier->head))
        return FAIL(err, "this record does not follow the one before it: it was edited, "
                         "moved or repeated, or records were removed here");
    finding->records++;
    finding->unsealed++;
    TRY(!span_equal(line.event, SPAN("checkpoint")) ||
        check_checkpoint(verifier, &line, &previous, err));

    if (verifier->file == verifier->seal.file && finding->line == verifier->seal.line &&
        memcmp(&verifier->head, &verifier->seal.hash, sizeof verifier->head) != 0)
        return FAIL(err, "this is not the checkpoint that the seal names: it or one of "
                         "the records since the checkpoint before was rewritten");
    return true;
}

/* Only the end of a chain, beyond its seal, can be short for an innocent reason. */
static bool check_end_of_file(struct verifier *verifier, bool is_last, struct error *err)
{
    struct audit_finding *finding = verifier->finding;
    bool short_of_seal =
        verifier->file == verifier->seal.file && finding->line < verifier->seal.line;
    bool has_successor = !is_last || verifier->file < verifier->seal.file;
    bool may_be_torn = verifier->has_seal && !has_successor && verifier->closing == OPEN;

    finding->line++;
    if (finding->torn && (short_of_seal || !may_be_torn))
        return FAIL(err, NOT_A_RECORD);
    if (short_of_seal)
        return FAIL(err,
                    "the file ends before this line, but was sealed up to line %" PRIu64
                    ": records were cut from its end",
                    verifier->seal.line);
    if (finding->line == 1 && (has_successor || !verifier->has_seal))
        return FAIL(err, "the file is empty");
    if (verifier->is_lone_file && has_successor && verifier->closing == OPEN)
        return FAIL(err, "the file ends without its last checkpoint: records were cut "
                         "from its end");
    finding->line--;
    return true;
}

static bool check_file(struct verifier *verifier, const char *path, bool is_last, struct error *err)
{
    AUTO(audit_lines_free) struct audit_lines lines = {.path = mem_strdup(path)};
    struct span text;
    enum audit_read_result got;

    point_at(verifier, path, 0);
    if (verifier->closing == FILE_CLOSED)
        verifier->closing = OPEN;
    while ((got = audit_lines_next(&lines, &text, err)) == AUDIT_LINE) {
        verifier->finding->line = lines.number;
        TRY(check_line(verifier, text, err));
    }
    verifier->finding->torn = got == AUDIT_TORN;
    return got != AUDIT_BROKEN && check_end_of_file(verifier, is_last, err);
}

/* The number of the first of the listed files that is still there, or UINT64_MAX. */
static uint64_t first_present(const char *directory, const struct audit_chain *chain)
{
    for (size_t i = 0; i < chain->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(directory, chain->name, chain->files[i]);
        if (!audit_file_is_absent(path))
            return chain->files[i];
    }
    return UINT64_MAX;
}

/* The seal is newer than the listing, so it may know of later files. */
static bool check_files(struct verifier *verifier, const char *directory,
                        const struct audit_chain *chain, struct error *err)
{
    uint64_t last = chain->file_count ? chain->files[chain->file_count - 1] : 0;
    last = MAX(last, verifier->seal.file);
    for (verifier->file = verifier->finding->pruned + 1; verifier->file <= last; verifier->file++) {
        AUTO_FREE char *path = chain_file_path(directory, chain->name, verifier->file);
        if (audit_file_is_absent(path)) {
            point_at(verifier, path, 0);
            return FAIL(err, "this file of the chain was removed, and not by retention");
        }
        TRY(check_file(verifier, path, verifier->file == last, err));
    }
    return true;
}

static enum audit_state final_state(const struct verifier *verifier)
{
    if (verifier->closing == CHAIN_CLOSED)
        return AUDIT_CLOSED;
    if (verifier->is_lone_file && verifier->closing == FILE_CLOSED)
        return AUDIT_CONTINUED;
    if (verifier->finding->pruned && !verifier->finding->records && !verifier->is_live)
        return AUDIT_PRUNED;
    if (!verifier->has_seal)
        return AUDIT_UNKNOWN;
    return verifier->is_live ? AUDIT_LIVE : AUDIT_CRASHED;
}

/* A file that retention has yet to remove is checked like any other, since readers show it. */
static void check_from(const struct audit_trust *trust, const char *directory,
                       const struct audit_chain *chain, uint64_t first,
                       struct audit_finding *finding)
{
    struct verifier verifier = {.trust = trust, .finding = finding};
    struct error *err = &finding->fault;
    finding->chain = mem_strdup(chain->name);
    finding->path = chain_file_path(directory, chain->name, 1);
    bool good = find_marker(&verifier, err) && find_seal(&verifier, err);
    if (good && !verifier.has_seal && first == UINT64_MAX) {
        finding->state = AUDIT_GONE;
        return;
    }
    finding->pruned = MIN(verifier.last_pruned, first - 1);
    good = good && check_files(&verifier, directory, chain, err) && check_has_seal(&verifier, err);
    finding->state = good ? final_state(&verifier) : AUDIT_FAULTY;
}

/* Retention may take files away during a check, which then starts again. */
void audit_verify_chain(const struct audit_trust *trust, const char *directory,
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

void audit_verify_file(const struct audit_trust *trust, const char *path,
                       struct audit_finding *finding)
{
    struct verifier verifier = {.trust = trust, .finding = finding, .is_lone_file = true};
    struct error *err = &finding->fault;
    bool good = check_file(&verifier, path, true, err) && check_has_seal(&verifier, err);
    finding->state = good ? final_state(&verifier) : AUDIT_FAULTY;
}

void audit_finding_free(struct audit_finding *finding)
{
    mem_free(finding->chain);
    mem_free(finding->path);
    *finding = (struct audit_finding){0};
}
