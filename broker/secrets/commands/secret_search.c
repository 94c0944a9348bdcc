/*
 * Looks for the policy's secrets in data that comes through CHANNEL_FD, and reports only names and
 * places. Its result goes to the next descriptor.
 *
 * oneshot_search is for `postern verify`, whose probes send all that they can read in a sandbox.
 * The data is pieces, each PLACE NUL LENGTH NUL BYTES; an empty place continues the last piece. The
 * argument "decoys" maps more names to values. The result is
 *
 *     {"secrets": COUNT, "found": [{"name", "place", "decoy"}],
 *      "unread": [{"name", "why", "granted"}]}
 *
 * oneshot_search_history is for git's history, with the secrets that can be read offline. If there
 * is any, it first writes 8 bytes to CHANNEL_FD, which change when the secrets do. The data is the
 * output of `git cat-file --batch`, and a place is an object's name.
 *
 * oneshot_search_imports is for the user's files that a run copies in, also with the secrets that
 * can be read offline. The data is pieces, and the result is {"found": [...]} with every place.
 */
#include <fcntl.h>
#include <stdio.h>

#include "broker/secrets/commands/oneshot.h"
#include "broker/secrets/store/store_file.h"
#include "broker/secrets/types/type.h"
#include "broker/secrets/vault/vault.h"
#include "common/digest.h"
#include "common/file.h"
#include "ipc/message.h"

#define RESULT_FD (CHANNEL_FD + 1)
#define PIECE_MAX MIB
#define PLACES_MAX 16
/* In the user's own files, a shorter secret would be found by chance. */
#define IMPORT_SECRET_MIN 8
#define BUCKET_BITS 16
#define FINGERPRINT_SIZE 8
/* A secret shorter than this may be an ordinary word, such as "postgres". */
#define WORD_MAX 12
/* How far before such a word its `=` or `:` may stand. */
#define ASSIGNMENT_MAX 4

struct needle {
    char *name;
    struct secret *value;
    size_t places;
    size_t next;      /* in its bucket, counting from 1 */
    uint64_t seen_in; /* the place where it was last found */
    bool is_decoy;
};

struct secret_search {
    struct needle *needles;
    size_t count, longest;
    size_t *buckets; /* by their first bytes, so that the time does not grow with their number */
    uint64_t place_number;
    struct buf place, window;
    json_t *found, *unread;
    bool skips_words, is_for_imports;
};

static size_t bucket_of(const char *bytes)
{
    uint32_t start;
    _Static_assert(sizeof start <= SECRET_LENGTH_MIN, "each secret fills a bucket's key");
    memcpy(&start, bytes, sizeof start);
    return (start * UINT32_C(2654435761)) >> (32 - BUCKET_BITS);
}

static struct span bytes_of(const struct needle *needle)
{
    return secret_reveal(needle->value);
}

static bool add_needle(struct secret_search *search, const char *name, struct secret *value,
                       bool is_decoy, struct error *err)
{
    if (secret_length(value) < (search->is_for_imports ? IMPORT_SECRET_MIN : SECRET_LENGTH_MIN))
        return FAIL(err, "it is too short to look for");
    struct needle needle = {.value = secret_lock(value, err), .is_decoy = is_decoy};
    TRY(needle.value);

    size_t *bucket = &search->buckets[bucket_of(bytes_of(&needle).ptr)];
    needle.name = mem_strdup(name);
    needle.next = *bucket;
    *APPEND(search->needles, search->count) = needle;
    *bucket = search->count;
    search->longest = MAX(search->longest, secret_length(value));
    return true;
}

static void add_source(struct secret_search *search, struct oneshot *oneshot, const char *name,
                       const struct source *source, const struct input_rules *rules,
                       bool is_granted)
{
    AUTO_ASYNC struct async_op fetch = {0};
    struct error err;
    if (!source || !source->where)
        return;
    if (source_fetch_now(oneshot->sources, source, rules->use, &fetch, &err) &&
        add_needle(search, name, fetch.value, false, &err))
        return;
    if (fetch.status != ASYNC_ABSENT || !rules->is_stored)
        json_array_append_new(search->unread,
                              json_pack("{sssosb}", "name", name, "why",
                                        json_escaped(span_of(err.text)), "granted", is_granted));
}

static void add_secrets(struct secret_search *search, struct oneshot *oneshot)
{
    const struct policy *policy = oneshot->sources->policy;
    const struct input_rules line = {SOURCE_FOR_LINE};
    struct secret_spec spec;

    for (size_t cursor = 0; secret_spec_next(policy, &cursor, &spec);) {
        bool is_granted = spec.credential && secret_spec_is_for(&spec, policy->run_agent);
        for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
            add_source(search, oneshot, spec.name, spec.inputs[i], &spec.type->inputs[i],
                       is_granted);
    }
    add_source(search, oneshot, "vault", &policy->vault.proof, &line, false);
    add_source(search, oneshot, "store", &policy->store.source, &line, false);
}

/* A file's name may hold a secret too. */
static json_t *describe_place(const struct secret_search *search)
{
    struct span place = buf_span(&search->place);
    for (size_t i = 0; i < search->count; i++) {
        const struct needle *needle = &search->needles[i];
        place = span_head(place, span_search(place, bytes_of(needle)));
    }
    return json_escaped(place);
}

/* Whether the text is all of a value, as in `KEY=text` or `"key": "text",`. */
static bool is_whole_value(struct span bytes, size_t start, size_t end)
{
    size_t least = start - MIN(start, ASSIGNMENT_MAX);
    while (start > least && span_contains(SPAN(" \"'"), bytes.ptr[start - 1]))
        start--;
    return (start == 0 || span_contains(SPAN("=:"), bytes.ptr[start - 1])) &&
           (end == bytes.len || span_contains(SPAN("\r\n\"'@"), bytes.ptr[end]));
}

static void scan(struct secret_search *search, struct span bytes)
{
    for (size_t at = 0; at + SECRET_LENGTH_MIN <= bytes.len; at++) {
        for (size_t number = search->buckets[bucket_of(bytes.ptr + at)]; number;) {
            struct needle *needle = &search->needles[number - 1];
            number = needle->next;
            if (needle->seen_in == search->place_number ||
                (needle->places == PLACES_MAX && !search->is_for_imports) ||
                !span_starts_with(span_skip(bytes, at), bytes_of(needle)))
                continue;
            if (search->skips_words && bytes_of(needle).len < WORD_MAX &&
                span_all(bytes_of(needle), ascii_is_letter) &&
                !is_whole_value(bytes, at, at + bytes_of(needle).len))
                continue;
            needle->seen_in = search->place_number;
            needle->places++;
            json_array_append_new(search->found,
                                  json_pack("{sssosb}", "name", needle->name, "place",
                                            describe_place(search), "decoy", needle->is_decoy));
        }
    }
}

static bool read_field(FILE *input, struct buf *field)
{
    buf_clear(field);
    for (int byte; buf_len(field) < PIECE_MAX && (byte = getc(input)) != EOF;) {
        if (!byte)
            return true;
        buf_add_byte(field, (char)byte);
    }
    return false;
}

static bool read_pieces(struct secret_search *search, FILE *input)
{
    AUTO_BUF struct buf field = {0};
    struct buf *window = &search->window;

    for (uint64_t length; read_field(input, &field); scan(search, buf_span(window))) {
        /* A secret may lie across two pieces of one place. */
        size_t kept = buf_len(&field) ? 0 : MIN(buf_len(window), search->longest);
        buf_consume(window, buf_len(window) - kept);
        if (buf_len(&field)) {
            search->place_number++;
            buf_clear(&search->place);
            buf_add(&search->place, buf_span(&field));
            scan(search, buf_span(&field));
        }
        REQUIRE(read_field(input, &field) && span_to_number(buf_span(&field), PIECE_MAX, &length) &&
                fread(buf_reserve(window, length), 1, length, input) == length);
        buf_commit(window, length);
    }
    return !buf_len(&field) && !ferror(input);
}

static void search_free(struct secret_search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        mem_free(search->needles[i].name);
        secret_unref(search->needles[i].value);
    }
    mem_free(search->needles);
    mem_free(search->buckets);
    buf_free(&search->place);
    buf_free(&search->window);
    json_decref(search->found);
    json_decref(search->unread);
}

static bool search_open(struct secret_search *search, struct error *err)
{
    search->buckets = mem_array((size_t)1 << BUCKET_BITS, sizeof(size_t));
    search->found = mem_check(json_array());
    search->unread = mem_check(json_array());
    return (fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) == 0 &&
            fcntl(RESULT_FD, F_SETFD, FD_CLOEXEC) == 0) ||
           FAIL(err, "the search is started by `postern`, not by hand");
}

bool oneshot_search(struct oneshot *oneshot, struct error *err)
{
    AUTO(search_free) struct secret_search search = {0};
    const char *name;
    const json_t *value;

    TRY(search_open(&search, err));
    add_secrets(&search, oneshot);
    /* The search may be killed while it waits for the probes. */
    vault_log_out(oneshot->sources->vault, LIFETIME_FOREVER);
    json_auto_t *result = mem_check(json_pack("{sIsOsO}", "secrets", (json_int_t)search.count,
                                              "found", search.found, "unread", search.unread));
    json_object_foreach (json_object_get(oneshot->arguments, "decoys"), name, value) {
        AUTO_SECRET struct secret *decoy = secret_new_unlocked(span_of(json_string_value(value)));
        TRY(add_needle(&search, name, decoy, true, err));
    }

    FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
    bool is_whole = read_pieces(&search, input);
    fclose(input);
    if (!is_whole)
        return FAIL(err, "the data from the probes is cut short");
    return json_dumpfd(result, RESULT_FD, JSON_COMPACT) == 0 ||
           FAIL_ERRNO(err, "cannot write the search's result");
}

/* Logins and temporary AWS keys change by the hour, and each change would have all history searched
 * again. */
static bool is_temporary(struct oneshot *oneshot, const struct secret_spec *spec)
{
    const struct source *source = spec->inputs[AWS_SESSION_TOKEN];
    AUTO_ASYNC struct async_op fetch = {0};
    struct error ignored;
    if (spec->inputs[0] && spec->inputs[0]->login.expires)
        return true;
    return spec->type == &credential_type_aws && source && oneshot_is_offline(oneshot, source) &&
           source_fetch_now(oneshot->sources, source, SOURCE_FOR_HEADER, &fetch, &ignored);
}

/* The fingerprint is kept beside the store, so it must not confirm a guess at an entry. */
static void add_to_fingerprint(struct buf *out, const char *state, const struct source *source,
                               const struct needle *needle)
{
    if (source->kind == SOURCE_STORE) {
        AUTO_FREE char *path = store_file_path(state);
        struct file_stamp stamp = file_stamp_of(path);
        buf_add(out, span_make(&stamp, sizeof stamp));
        buf_add_text(out, source->where);
    } else {
        buf_add(out, bytes_of(needle));
    }
    buf_add_byte(out, '\0');
}

static void add_offline_secrets(struct secret_search *search, struct oneshot *oneshot,
                                struct buf *identity)
{
    struct secret_spec spec;
    for (size_t cursor = 0; secret_spec_next(oneshot->sources->policy, &cursor, &spec);) {
        if (!search->is_for_imports && is_temporary(oneshot, &spec))
            continue;
        for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
            const struct source *source = spec.inputs[i];
            const struct input_rules *rules = &spec.type->inputs[i];
            size_t count = search->count;
            if (source && !rules->is_identifier && oneshot_is_offline(oneshot, source))
                add_source(search, oneshot, spec.name, source, rules, false);
            if (identity && search->count > count)
                add_to_fingerprint(identity, oneshot->sources->state, source,
                                   &search->needles[count]);
        }
    }
}

/* Each object is "NAME TYPE SIZE", a line break, its bytes and a line break. */
static bool read_objects(struct secret_search *search, FILE *input)
{
    struct buf *window = &search->window;
    char line[128];

    while (!json_array_size(search->found) && fgets(line, sizeof line, input)) {
        struct span head = span_of(line);
        uint64_t left;
        buf_clear(&search->place);
        buf_add(&search->place, span_take_until(&head, ' '));
        search->place_number++;
        /* One that has been pruned since it was listed, or that a partial clone lacks. */
        if (span_equal(span_take_until(&head, ' '), SPAN("missing\n")))
            continue;
        REQUIRE(span_to_number(span_take_until(&head, '\n'), UINT64_MAX - 1, &left));

        buf_truncate(window, 0);
        for (left++; left; scan(search, buf_span(window))) {
            size_t length = MIN(left, PIECE_MAX);
            size_t kept = MIN(buf_len(window), search->longest + ASSIGNMENT_MAX);
            buf_consume(window, buf_len(window) - kept);
            REQUIRE(fread(buf_reserve(window, length), 1, length, input) == length);
            buf_commit(window, length);
            left -= length;
        }
    }
    return !ferror(input);
}

static bool write_found(const struct secret_search *search, struct error *err)
{
    json_auto_t *result = mem_check(json_pack("{sO}", "found", search->found));
    return json_dumpfd(result, RESULT_FD, JSON_COMPACT) == 0 ||
           FAIL_ERRNO(err, "cannot write the search's result");
}

bool oneshot_search_imports(struct oneshot *oneshot, struct error *err)
{
    AUTO(search_free) struct secret_search search = {.is_for_imports = true};

    TRY(search_open(&search, err));
    add_offline_secrets(&search, oneshot, NULL);
    FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
    bool is_whole = read_pieces(&search, input);
    fclose(input);
    return is_whole ? write_found(&search, err) : FAIL(err, "the files are cut short");
}

bool oneshot_search_history(struct oneshot *oneshot, struct error *err)
{
    AUTO(search_free) struct secret_search search = {.skips_words = true};
    AUTO_BUF struct buf identity = {0};

    TRY(search_open(&search, err));
    add_offline_secrets(&search, oneshot, &identity);
    if (search.count) {
        struct digest digest = digest_of(buf_span(&identity));
        AUTO_FREE char *fingerprint = digest_to_hex(&digest);
        TRY(file_write_fd(CHANNEL_FD, span_make(fingerprint, FINGERPRINT_SIZE), err));
        FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
        bool is_whole = read_objects(&search, input);
        fclose(input);
        if (!is_whole)
            return FAIL(err, "the output of git is cut short");
    }
    return write_found(&search, err);
}
