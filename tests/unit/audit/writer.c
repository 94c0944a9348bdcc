/* The audit log's writer, held to account by its verifier and its reader. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "audit/reader.h"
#include "audit/verifier.h"
#include "audit/writer.h"
#include "common/file.h"
#include "common/process.h"

#define INSTANCE "0123456789ab"

/* Each test runs inside a state directory of its own. */
static char state[64];
static struct error err;
static const char *policy; /* the file under which the next log is opened */

static int enter_state(void **unused)
{
    (void)unused;
    policy = NULL;
    snprintf(state, sizeof state, "/tmp/postern-audit-XXXXXX");
    return mkdtemp(state) ? chdir(state) : -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_tree(const char *path)
{
    return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static int leave_state(void **unused)
{
    (void)unused;
    return chdir("/") || remove_tree(state);
}

static struct audit *open_log(const char *instance)
{
    struct audit *audit = audit_open(state, instance, policy, &err);
    if (!audit)
        fail_msg("%s", err.text);
    return audit;
}

static void configure(struct audit *audit, uint64_t rotate, uint64_t keep, int64_t max_age)
{
    audit_configure(audit, &(struct audit_settings){rotate, keep, max_age},
                    file_stamp_of(policy ?: ""), false);
}

static void queue(struct audit *audit, uint64_t id)
{
    audit_begin(audit, "request");
    audit_number(audit, "id", id);
    audit_end(audit);
}

static void write_requests(struct audit *audit, uint64_t first, uint64_t last)
{
    for (uint64_t id = first; id <= last; id++) {
        queue(audit, id);
        assert_true(audit_flush(audit));
    }
}

/* The path of a file of the only chain. */
static char *log_path(uint64_t file)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    assert_true(audit_list("audit", CHAIN_SEALS, NULL, &listing, &err));
    assert_int_equal(listing.count, 1);
    return chain_file_path("audit", listing.chains[0].name, file);
}

static struct audit_trust own_trust(void)
{
    struct audit_trust trust = {.seal_directories = {CHAIN_SEALS}, .needs_seal = true};
    assert_true(chain_read_key(CHAIN_PUBLIC_KEY, CHAIN_PUBLIC, &trust.key, &err));
    return trust;
}

/* Every chain must be in this state. Returns the line that the last finding points at. */
static uint64_t expect_state(enum audit_state wanted)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    struct audit_trust trust = own_trust();
    uint64_t line = 0;

    assert_true(audit_list("audit", CHAIN_SEALS, NULL, &listing, &err) && listing.count);
    for (size_t i = 0; i < listing.count; i++) {
        AUTO(audit_finding_free) struct audit_finding found = {0};
        audit_verify_chain(&trust, "audit", &listing.chains[i], &found);
        if (found.state != wanted)
            fail_msg("state %d at line %zu: %s", found.state, (size_t)found.line, found.fault.text);
        line = found.line;
    }
    return line;
}

static enum audit_state state_of(const char *instance)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    AUTO(audit_finding_free) struct audit_finding found = {0};
    struct audit_trust trust = own_trust();
    assert_true(audit_list("audit", CHAIN_SEALS, instance, &listing, &err) && listing.count == 1);
    audit_verify_chain(&trust, "audit", listing.chains, &found);
    return found.state;
}

static enum audit_state state_alone(const char *path)
{
    AUTO(audit_finding_free) struct audit_finding found = {0};
    struct audit_trust trust = own_trust();
    audit_verify_file(&trust, path, &found);
    return found.state;
}

/* Adds, as JSON, the value of `key` in each record that has one, up to the log's present end. */
static void read_values(struct audit_reader *reader, const char *key, struct buf *out)
{
    struct audit_record record;
    assert_true(audit_reader_scan(reader, &err));
    while (audit_reader_next(reader, &record, &err) && record.fields) {
        AUTO_FREE char *text = json_dumps(json_object_get(record.fields, key), JSON_ENCODE_ANY);
        if (text)
            buf_printf(out, "%s%s", buf_len(out) ? " " : "", text);
    }
    assert_int_equal(audit_reader_damage(reader), 0);
}

static void expect_values(const char *key, const char *wanted)
{
    AUTO_BUF struct buf values = {0};
    struct audit_reader *reader = audit_reader_new(state, NULL);
    read_values(reader, key, &values);
    audit_reader_free(reader);
    assert_string_equal(buf_text(&values), wanted);
}

static void overwrite(const char *path, struct span bytes)
{
    unlink(path);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes.ptr, 1, bytes.len, file), bytes.len);
    assert_int_equal(fclose(file), 0);
}

static uint64_t size_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return (uint64_t)status.st_size;
}

static void limit_file_size(rlim_t size)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = MIN(size, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static void fields_stay_text_and_tokens_are_masked(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    json_t *list = json_pack("[s]", "pst_abcdefghijklmnopqrstuvwxyz012345");
    audit_begin(audit, "request");
    audit_span(audit, "path", SPAN("/\"\n\xff/pst_abcdefghijklmnopqrstuvwxyz012345/x"));
    audit_text(audit, "rule", NULL);
    audit_bool(audit, "flag", true);
    audit_time(audit, "until", 1001);
    audit_json(audit, "scope", list);
    audit_end(audit);
    json_decref(list);
    audit_close(audit);

    expect_state(AUDIT_CLOSED);
    expect_values("path", "\"/\\\"\\n\xef\xbf\xbd/pst_********************************/x\"");
    expect_values("scope", "[\"pst_********************************\"]");
    expect_values("rule", "null");
    expect_values("flag", "true");
    expect_values("until", "\"1970-01-01T00:00:01.001Z\"");
}

static void long_text_is_cut_and_says_so(void **unused)
{
    (void)unused;
    AUTO_FREE char *text = memset(mem_alloc(CHAIN_LINE_MAX + 1), 'a', CHAIN_LINE_MAX);
    AUTO_FREE char *wanted = mem_format("\"%.8192s...(%zu bytes)\"", text, CHAIN_LINE_MAX);
    struct audit *audit = open_log(INSTANCE);
    audit_begin(audit, "request");
    audit_text(audit, "path", text);
    audit_end(audit);
    audit_close(audit);
    expect_state(AUDIT_CLOSED);
    expect_values("path", wanted);
}

static void checkpoints_come_only_with_traffic(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    write_requests(audit, 1, 1);
    audit_tick(audit);
    queue(audit, 2);
    audit_tick(audit);
    expect_values("event", "\"start\" \"request\" \"checkpoint\"");
    audit_close(audit);
    expect_values("id", "1 2");
    expect_values("reason", "\"time\" \"stop\"");
}

static void any_changed_byte_or_cut_is_found_at_its_line(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    write_requests(audit, 1, 1);
    audit_close(audit);
    AUTO_FREE char *path = log_path(1);
    AUTO_BUF struct buf log = {0};
    assert_true(file_read(path, MIB, &log, &err));

    uint64_t line = 1;
    for (size_t i = 0; i < buf_len(&log); line += buf_bytes(&log)[i++] == '\n') {
        overwrite(path, span_head(buf_span(&log), i));
        assert_int_equal(expect_state(AUDIT_FAULTY), line);
        buf_bytes(&log)[i] ^= 0x20;
        overwrite(path, buf_span(&log));
        assert_int_equal(expect_state(AUDIT_FAULTY), line);
        buf_bytes(&log)[i] ^= 0x20;
    }
    assert_int_equal(line, 4);
}

static void a_chain_spans_files_and_needs_each(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    configure(audit, 1, UINT64_MAX, 0);
    write_requests(audit, 1, 3);
    audit_close(audit);
    expect_state(AUDIT_CLOSED);
    expect_values("file", "1 2 3 4");
    expect_values("id", "1 2 3");

    for (uint64_t file = 1; file <= 4; file++) {
        AUTO_FREE char *path = log_path(file);
        AUTO_BUF struct buf log = {0};
        assert_true(file_read(path, MIB, &log, &err));
        assert_int_equal(unlink(path), 0);
        expect_state(AUDIT_FAULTY);

        struct span without_last_line = span_head(buf_span(&log), buf_len(&log) - 1);
        while (without_last_line.len && !span_ends_with(without_last_line, SPAN("\n")))
            without_last_line.len--;
        overwrite(path, without_last_line);
        expect_state(AUDIT_FAULTY);
        assert_int_equal(state_alone(path), AUDIT_FAULTY);

        overwrite(path, buf_span(&log));
        assert_int_equal(state_alone(path), file < 4 ? AUDIT_CONTINUED : AUDIT_CLOSED);
    }
}

static void a_short_write_is_taken_back_and_counted(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    AUTO_FREE char *path = log_path(1);
    write_requests(audit, 1, 3);
    uint64_t size = size_of(path);

    /* There is room for the first record and part of the second. */
    limit_file_size(size + 200);
    queue(audit, 4);
    queue(audit, 5);
    bool first_written = audit_flush(audit);
    limit_file_size(size);
    queue(audit, 6);
    bool second_written = audit_flush(audit);
    audit_tick(audit);
    limit_file_size(RLIM_INFINITY);

    assert_false(first_written || second_written);
    assert_non_null(strstr(audit_failure(audit), "File too large"));
    assert_int_equal(size_of(path), size);
    expect_state(AUDIT_LIVE);

    audit_tick(audit);
    assert_null(audit_failure(audit));
    write_requests(audit, 7, 7);
    audit_close(audit);
    expect_state(AUDIT_CLOSED);
    expect_values("id", "1 2 3 7");
    expect_values("records", "3");
}

static void a_deleted_or_emptied_log_goes_on_in_a_new_file(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    AUTO_FREE char *second = log_path(2);
    assert_int_equal(remove_tree("audit") || remove_tree(CHAIN_SEALS), 0);
    audit_tick(audit);
    write_requests(audit, 1, 1);
    expect_values("id", "1");

    assert_int_equal(truncate(second, 0), 0);
    audit_tick(audit);
    write_requests(audit, 2, 2);
    audit_close(audit);
    expect_values("reason", "\"disturbed\" \"time\" \"stop\"");
    expect_values("id", "2");
    expect_state(AUDIT_FAULTY);
    AUTO_FREE char *third = log_path(3);
    assert_int_equal(state_alone(third), AUDIT_CLOSED);
}

static void a_log_with_no_place_refuses_until_it_has_one(void **unused)
{
    (void)unused;
    struct audit *audit = open_log(INSTANCE);
    assert_int_equal(rename("audit", "moved"), 0);
    overwrite("audit", SPAN("in the way"));
    audit_tick(audit);
    queue(audit, 1);
    assert_false(audit_flush(audit));

    assert_int_equal(unlink("audit") || rename("moved", "audit"), 0);
    write_requests(audit, 2, 2);
    audit_close(audit);
    expect_state(AUDIT_CLOSED);
    expect_values("id", "2");
}

static void the_reader_merges_by_time_and_follows(void **unused)
{
    (void)unused;
    AUTO_BUF struct buf ids = {0};
    struct audit_reader *reader = audit_reader_new(state, NULL);
    read_values(reader, "id", &ids);

    struct audit *logs[] = {open_log("aa"), open_log("bb")};
    configure(logs[0], 400, UINT64_MAX, 0);
    for (uint64_t id = 1; id <= 8; id++) {
        usleep(2000);
        write_requests(logs[id % 3 == 0], id, id);
        if (id % 4 == 0)
            read_values(reader, "id", &ids);
    }
    audit_close(logs[0]);
    audit_close(logs[1]);
    read_values(reader, "id", &ids);
    audit_reader_free(reader);
    assert_string_equal(buf_text(&ids), "1 2 3 4 5 6 7 8");
    expect_values("id", "1 2 3 4 5 6 7 8");
}

static void the_key_is_private_and_never_silently_replaced(void **unused)
{
    (void)unused;
    struct stat status;
    audit_close(open_log(INSTANCE));
    assert_int_equal(stat(CHAIN_PRIVATE_KEY, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    assert_int_equal(rename(CHAIN_PRIVATE_KEY, "kept"), 0);
    assert_null(audit_open(state, "aa", policy, &err));
    assert_non_null(strstr(err.text, "audit.key is missing"));

    AUTO_BUF struct buf other = {0};
    chain_format_key(&other, CHAIN_PRIVATE, &(struct chain_key){{1}});
    overwrite(CHAIN_PRIVATE_KEY, buf_span(&other));
    assert_null(audit_open(state, "aa", policy, &err));
    assert_non_null(strstr(err.text, "is not the public half"));

    assert_int_equal(rename("kept", CHAIN_PRIVATE_KEY) || unlink(CHAIN_PUBLIC_KEY), 0);
    audit_close(open_log("aa"));
    expect_state(AUDIT_CLOSED);
}

/* A child of fork has none of its parent's secret memory, so this runs before there is any. */
static void instances_that_start_together_share_one_key(void **unused)
{
    (void)unused;
    for (int i = 0; i < 8; i++) {
        if (fork() == 0) {
            struct audit *audit = audit_open(state, (char[]){(char)('a' + i), '\0'}, policy, &err);
            audit_close(audit);
            _exit(audit == NULL);
        }
    }
    for (int i = 0, status; i < 8; i++)
        assert_true(wait(&status) > 0 && status == 0);
    expect_state(AUDIT_CLOSED);
}

#define DAY (INT64_C(86400) * 1000)

/* An ended chain with a file for each request, after a first that has none. */
static void write_chain(const char *instance, uint64_t first, uint64_t last)
{
    struct audit *audit = open_log(instance);
    configure(audit, 1, UINT64_MAX, 0);
    write_requests(audit, first, last);
    audit_close(audit);
}

static char *chain_of(const char *instance)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    assert_true(audit_list("audit", CHAIN_SEALS, instance, &listing, &err));
    return listing.count ? mem_strdup(listing.chains[0].name) : NULL;
}

static void make_old(const char *chain, uint64_t last_file, time_t days)
{
    struct timespec then = {time(NULL) - days * 86400};
    for (uint64_t file = 1; file <= last_file; file++) {
        AUTO_FREE char *path = chain_file_path("audit", chain, file);
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
    }
}

/* A stop finishes the round that the start began. */
static void prune(uint64_t keep, int64_t max_age)
{
    struct audit *audit = open_log("zz");
    configure(audit, MIB, keep + MIB, max_age);
    audit_close(audit);
}

static void age_takes_the_start_of_an_ended_chain_and_then_all_of_it(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 4);
    AUTO_FREE char *chain = chain_of("aa");
    make_old(chain, 5, 2);
    make_old(chain, 3, 4);

    prune(MIB, 0);
    prune(MIB, 5 * DAY);
    expect_values("id", "1 2 3 4");
    prune(MIB, 3 * DAY);
    expect_values("id", "3 4");
    expect_values("last", "3");
    expect_state(AUDIT_CLOSED);

    prune(MIB, DAY);
    expect_values("id", "");
    expect_values("whole", "false true");
    expect_state(AUDIT_CLOSED);
    assert_null(chain_of("aa"));
    AUTO_FREE char *marker = chain_marker_path(CHAIN_SEALS, chain);
    assert_int_equal(access(marker, F_OK), -1);
}

static void size_takes_the_oldest_and_spares_other_live_chains(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    write_chain("bb", 2, 2);
    struct audit *live = open_log("cc");
    configure(live, 1, UINT64_MAX, 0);
    write_requests(live, 3, 4);
    AUTO_FREE char *newer = chain_of("aa"), *older = chain_of("bb"), *oldest = chain_of("cc");
    AUTO_FREE char *first = chain_file_path("audit", newer, 1);
    AUTO_FREE char *second = chain_file_path("audit", newer, 2);
    make_old(older, 2, 1);
    make_old(oldest, 3, 2);

    prune(size_of(first) + size_of(second), 0);
    assert_null(chain_of("bb"));
    expect_values("id", "1 3 4");
    expect_values("whole", "true");
    audit_close(live);
}

static void pruning_excuses_only_the_files_that_it_names(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 4);
    AUTO_FREE char *chain = chain_of("aa");
    AUTO_FREE char *marker = chain_marker_path(CHAIN_SEALS, chain);
    AUTO_FREE char *last_pruned = chain_file_path("audit", chain, 2);
    AUTO_FREE char *first_kept = chain_file_path("audit", chain, 3);
    AUTO_BUF struct buf signed_marker = {0}, pruned = {0};
    assert_true(file_read(last_pruned, MIB, &pruned, &err));
    make_old(chain, 2, 2);
    prune(MIB, DAY);
    assert_true(file_read(marker, MIB, &signed_marker, &err));
    assert_int_equal(state_of("aa"), AUDIT_CLOSED);

    assert_int_equal(unlink(marker), 0);
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);
    overwrite(marker, buf_span(&signed_marker));

    /* A crash may leave a file that the marker names, but nobody may forge one. */
    overwrite(last_pruned, buf_span(&pruned));
    assert_int_equal(state_of("aa"), AUDIT_CLOSED);
    *strstr(buf_text(&pruned), "request") = 'R';
    overwrite(last_pruned, buf_span(&pruned));
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);
    assert_int_equal(unlink(last_pruned), 0);

    assert_int_equal(unlink(first_kept), 0);
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);
    strstr(buf_text(&signed_marker), "\"last\":2")[strlen("\"last\":")] = '3';
    overwrite(marker, buf_span(&signed_marker));
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);
}

static void a_crash_before_the_seal_goes_is_no_fault_and_is_tidied(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    AUTO_FREE char *chain = chain_of("aa");
    AUTO_FREE char *marker = chain_marker_path(CHAIN_SEALS, chain);
    AUTO_BUF struct buf text = {0};
    struct chain_key key;

    assert_int_equal(remove_tree("audit"), 0);
    prune(0, 0);
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);
    assert_true(chain_read_key(CHAIN_PRIVATE_KEY, CHAIN_PRIVATE, &key, &err));
    chain_format_marker(&text, chain, 2, &key);
    overwrite(marker, buf_span(&text));
    assert_int_equal(state_of("aa"), AUDIT_PRUNED);
    prune(MIB, 0);
    assert_null(chain_of("aa"));
}

static void use_policy(const char *path)
{
    policy = path;
    if (path && access(path, F_OK) < 0)
        overwrite(path, SPAN("version: 1"));
}

static void a_chain_is_pruned_only_under_its_own_policy_file(void **unused)
{
    (void)unused;
    static const char *const files[] = {NULL, "null", "a.yaml", "a.yaml.new"};
    static const char *const instances[] = {"aa", "bb", "cc", "dd"};
    static const char *const left[] = {"2 3 4", "3 4", "4", ""};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        use_policy(files[i]);
        write_chain(instances[i], i + 1, i + 1);
    }
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        use_policy(files[i]);
        prune(0, 0);
        expect_values("id", left[i]);
    }
}

static void settings_of_a_changed_policy_file_prune_no_other_chain(void **unused)
{
    (void)unused;
    use_policy("a.yaml");
    struct file_stamp before = file_stamp_of(policy);
    overwrite(policy, SPAN("audit: {keep: 100G}"));
    write_chain("aa", 1, 1);

    struct audit *audit = open_log("zz");
    audit_configure(audit, &(struct audit_settings){MIB, MIB}, before, false);
    audit_close(audit);
    expect_values("id", "1");

    assert_int_equal(unlink(policy), 0);
    prune(0, 0);
    expect_values("id", "1");
}

static void a_reload_overrules_a_scan_that_is_under_way(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    struct audit *audit = open_log("zz");
    configure(audit, MIB, MIB, 0);
    configure(audit, MIB, UINT64_MAX, 0);
    audit_close(audit);
    expect_values("id", "1");
}

static void a_chain_that_names_no_policy_is_never_pruned(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    AUTO_FREE char *path = log_path(1);
    overwrite(path, SPAN("{\"time\":\"2020-01-02T03:04:05.678Z\",\"event\":\"start\",\"version\":1,"
                         "\"instance\":\"aa\",\"file\":1}\n"));
    prune(0, 0);
    assert_int_equal(access(path, F_OK), 0);
}

static void pruning_leaves_the_seal_of_a_chain_whose_end_was_removed(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 2);
    AUTO_FREE char *chain = chain_of("aa");
    AUTO_FREE char *last = log_path(3);
    make_old(chain, 2, 2);
    assert_int_equal(unlink(last), 0);
    /* The first round takes what files there are, and the second finds none. */
    for (int round = 0; round < 2; round++) {
        prune(MIB, DAY);
        expect_values("id", "");
        assert_int_equal(state_of("aa"), AUDIT_FAULTY);
    }
}

static void nothing_is_removed_unrecorded(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    struct audit *audit = open_log("zz");
    configure(audit, MIB, MIB, 0);
    /* There is room for a marker, but for no further record. */
    limit_file_size(300);
    audit_close(audit);
    limit_file_size(RLIM_INFINITY);
    expect_values("id", "1");
}

static void a_marker_after_the_seal_is_checked_like_one_in_a_file(void **unused)
{
    (void)unused;
    write_chain("aa", 1, 1);
    AUTO_FREE char *chain = chain_of("aa");
    AUTO_FREE char *path = chain_seal_path(CHAIN_SEALS, chain);
    AUTO_BUF struct buf text = {0}, marker = {0};
    struct chain_key key;

    assert_true(chain_read_key(CHAIN_PRIVATE_KEY, CHAIN_PRIVATE, &key, &err));
    assert_true(file_read(path, MIB, &text, &err));
    chain_format_marker(&marker, chain, 2, &key);
    buf_add(&text, buf_span(&marker));
    char *last = strstr(buf_text(&text), "\"last\":2") + strlen("\"last\":");
    *last = '3';
    overwrite(path, buf_span(&text));
    assert_int_equal(state_of("aa"), AUDIT_FAULTY);

    *last = '2';
    overwrite(path, buf_span(&text));
    assert_int_equal(remove_tree("audit"), 0);
    assert_int_equal(state_of("aa"), AUDIT_PRUNED);
    prune(MIB, 0);
    assert_null(chain_of("aa"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_state, leave_state)

int main(void)
{
    process_harden();
    const struct CMUnitTest tests[] = {
        TEST(instances_that_start_together_share_one_key),
        TEST(fields_stay_text_and_tokens_are_masked),
        TEST(long_text_is_cut_and_says_so),
        TEST(checkpoints_come_only_with_traffic),
        TEST(any_changed_byte_or_cut_is_found_at_its_line),
        TEST(a_chain_spans_files_and_needs_each),
        TEST(a_short_write_is_taken_back_and_counted),
        TEST(a_deleted_or_emptied_log_goes_on_in_a_new_file),
        TEST(a_log_with_no_place_refuses_until_it_has_one),
        TEST(the_reader_merges_by_time_and_follows),
        TEST(the_key_is_private_and_never_silently_replaced),
        TEST(age_takes_the_start_of_an_ended_chain_and_then_all_of_it),
        TEST(size_takes_the_oldest_and_spares_other_live_chains),
        TEST(pruning_excuses_only_the_files_that_it_names),
        TEST(a_crash_before_the_seal_goes_is_no_fault_and_is_tidied),
        TEST(a_chain_is_pruned_only_under_its_own_policy_file),
        TEST(settings_of_a_changed_policy_file_prune_no_other_chain),
        TEST(a_reload_overrules_a_scan_that_is_under_way),
        TEST(a_chain_that_names_no_policy_is_never_pruned),
        TEST(pruning_leaves_the_seal_of_a_chain_whose_end_was_removed),
        TEST(nothing_is_removed_unrecorded),
        TEST(a_marker_after_the_seal_is_checked_like_one_in_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
