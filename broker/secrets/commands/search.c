#include "broker/secrets/commands/search.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "broker/secrets/types/type.h"
#include "broker/secrets/vault/vault.h"
#include "common/digest.h"
#include "common/file.h"
#include "common/secret.h"
#include "common/text.h"
#include "ipc/message.h"
#include "policy/policy_sources.h"

#define OUTCOME_FD (CHANNEL_FD + 1)
#define PIECE_MAX MIB
#define PLACES_MAX 16
#define BUCKET_BITS 16
#define FINGERPRINT_SIZE 8
/* A secret shorter than this may be an ordinary word, such as "postgres". */
#define WORD_MAX 12
/* How far before such a word its `=` or `:` may stand. */
#define ASSIGNMENT_MAX 4

struct needle {
    char *name, *value; /* the second is in secret memory */
    size_t length, places;
    size_t next;      /* in its bucket, counting from 1 */
    uint64_t seen_in; /* the place where it was last found */
    bool is_decoy;
};

struct search {
    struct needle *needles;
    size_t count, longest;
    size_t *buckets; /* by their first bytes, so that the time does not grow with their number */
    uint64_t place_number;
    struct buf place, window;
    json_t *found, *unread;
    bool spares_words;
};

static size_t bucket_of(const char *bytes)
{
    uint32_t start;
    _Static_assert(sizeof start <= SECRET_LENGTH_MIN, "each secret fills a bucket's key");
    memcpy(&start, bytes, sizeof start);
    return (start * UINT32_C(2654435761)) >> (32 - BUCKET_BITS);
}

static bool add_needle(struct search *search, const char *name, struct span value, bool is_decoy,
                       struct error *err)
{
    if (value.len < SECRET_LENGTH_MIN)
        return FAIL(err, "it is too short to look for");
    char *copy = secure_dup(value, err);
    TRY(copy);
    size_t *bucket = &search->buckets[bucket_of(copy)];
    *APPEND(search->needles, search->count) =
        (struct needle){mem_strdup(name), copy, value.len, .next = *bucket, .is_decoy = is_decoy};
    *bucket = search->count;
    search->longest = MAX(search->longest, value.len);
    return true;
}

static json_t *escaped(struct span text)
{
    AUTO_BUF struct buf out = {0};
    text_add_escaped(&out, text);
    return json_string(buf_text(&out));
}

static void add_source(struct search *search, struct once *once, const char *name,
                       const struct source *source, const struct kind_input *terms, bool is_granted)
{
    AUTO_ERRAND struct errand errand = {0};
    struct error why;
    if (!source || !source->where)
        return;
    sources_fetch(once->sources, source, terms->use, &errand);
    if (once_wait(once, &errand, &why) &&
        add_needle(search, name, buf_span(&errand.bytes), false, &why))
        return;
    if (errand.outcome != ERRAND_ABSENT || !terms->may_be_absent)
        json_array_append_new(search->unread,
                              json_pack("{sssosb}", "name", name, "why", escaped(span_of(why.text)),
                                        "granted", is_granted));
}

static void add_secrets(struct search *search, struct once *once)
{
    const struct policy *policy = once->sources->policy;
    const struct kind_input line = {SOURCE_FOR_LINE};

    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        bool is_granted =
            policy->run_agent && agent_credential(policy->run_agent, span_of(credential->name));
        for (size_t j = 0; j < KIND_INPUTS_MAX && !credential->is_absent; j++)
            add_source(search, once, credential->name, credential_source(credential, j),
                       &kind_of(credential)->inputs[j], is_granted);
    }
    add_source(search, once, "vault", &policy->vault.proof, &line, false);
    add_source(search, once, "store", &policy->store.source, &line, false);
}

/* A file's name may hold a secret too. */
static json_t *describe_place(const struct search *search)
{
    struct span place = buf_span(&search->place);
    for (size_t i = 0; i < search->count; i++) {
        const struct needle *needle = &search->needles[i];
        place = span_head(place, span_search(place, span_make(needle->value, needle->length)));
    }
    return escaped(place);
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

static void scan(struct search *search, struct span bytes)
{
    for (size_t at = 0; at + SECRET_LENGTH_MIN <= bytes.len; at++) {
        for (size_t number = search->buckets[bucket_of(bytes.ptr + at)]; number;) {
            struct needle *needle = &search->needles[number - 1];
            number = needle->next;
            if (needle->seen_in == search->place_number || needle->places == PLACES_MAX ||
                !span_starts_with(span_skip(bytes, at), span_make(needle->value, needle->length)))
                continue;
            if (search->spares_words && needle->length < WORD_MAX &&
                span_all(span_make(needle->value, needle->length), ascii_is_letter) &&
                !is_whole_value(bytes, at, at + needle->length))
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

static bool read_pieces(struct search *search, FILE *input)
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

static void search_free(struct search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        mem_free(search->needles[i].name);
        secure_free(search->needles[i].value);
    }
    mem_free(search->needles);
    mem_free(search->buckets);
    buf_free(&search->place);
    buf_free(&search->window);
    json_decref(search->found);
    json_decref(search->unread);
}

static bool search_open(struct search *search, struct error *err)
{
    search->buckets = mem_array((size_t)1 << BUCKET_BITS, sizeof(size_t));
    search->found = mem_check(json_array());
    search->unread = mem_check(json_array());
    return (fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) == 0 &&
            fcntl(OUTCOME_FD, F_SETFD, FD_CLOEXEC) == 0) ||
           FAIL(err, "the search is started by `postern`, not by hand");
}

bool once_search(struct once *once, bool *is_misuse, struct error *err)
{
    (void)is_misuse;
    AUTO(search_free) struct search search = {0};
    const char *name;
    const json_t *value;

    TRY(search_open(&search, err));
    add_secrets(&search, once);
    /* The search may be killed while it waits for the probes. */
    vault_log_out(once->sources->vault, ERRAND_FOREVER);
    json_auto_t *outcome = mem_check(json_pack("{sIsOsO}", "secrets", (json_int_t)search.count,
                                               "found", search.found, "unread", search.unread));
    json_object_foreach (json_object_get(once->arguments, "decoys"), name, value)
        TRY(add_needle(&search, name, span_of(json_string_value(value)), true, err));

    FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
    bool is_whole = read_pieces(&search, input);
    fclose(input);
    if (!is_whole)
        return FAIL(err, "what the probes have read is cut short");
    return json_dumpfd(outcome, OUTCOME_FD, JSON_COMPACT) == 0 ||
           FAIL_ERRNO(err, "cannot write the search's outcome");
}

/* Temporary AWS keys change by the hour, and each change would have all history searched again. */
static bool is_temporary(struct once *once, const struct credential *credential)
{
    const struct source *source = credential_source(credential, AWS_SESSION_TOKEN);
    AUTO_ERRAND struct errand errand = {0};
    struct error ignored;
    REQUIRE(credential->type_config.kind == CREDENTIAL_AWS && source &&
            once_is_local(once, source));
    sources_fetch(once->sources, source, SOURCE_FOR_HEADER, &errand);
    return once_wait(once, &errand, &ignored);
}

/* `identity` gets what tells these secrets from others. */
static void add_local_secrets(struct search *search, struct once *once, struct buf *identity)
{
    const struct policy *policy = once->sources->policy;
    AUTO_FREE char *store = mem_format("%s/store/secrets", once->sources->state);

    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        const struct kind_driver *kind = kind_of(credential);
        if (credential->is_absent || is_temporary(once, credential))
            continue;
        for (size_t j = kind->makes_identifier ? AWS_ACCESS_KEY_ID + 1 : 0; j < KIND_INPUTS_MAX;
             j++) {
            const struct source *source = credential_source(credential, j);
            size_t count = search->count;
            if (source && once_is_local(once, source))
                add_source(search, once, credential->name, source, &kind->inputs[j], false);
            if (search->count == count)
                continue;
            /* The fingerprint is kept beside the store, and must not confirm a guess at an entry.
             */
            struct file_stamp stamp = file_stamp_of(store);
            if (source->kind == SOURCE_STORE)
                buf_add(identity, span_make(&stamp, sizeof stamp));
            buf_add_text(identity, source->kind == SOURCE_STORE ? source->where
                                                                : search->needles[count].value);
            buf_add_byte(identity, '\0');
        }
    }
}

/* Each object is "NAME TYPE SIZE", a line break, its bytes and a line break. */
static bool read_objects(struct search *search, FILE *input)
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

bool once_search_history(struct once *once, bool *is_misuse, struct error *err)
{
    (void)is_misuse;
    AUTO(search_free) struct search search = {.spares_words = true};
    AUTO_BUF struct buf identity = {0};

    TRY(search_open(&search, err));
    add_local_secrets(&search, once, &identity);
    if (search.count) {
        struct digest digest = digest_of(buf_span(&identity));
        AUTO_FREE char *fingerprint = digest_to_hex(&digest);
        TRY(file_write_fd(CHANNEL_FD, span_make(fingerprint, FINGERPRINT_SIZE), err));
        FILE *input = mem_check(fdopen(CHANNEL_FD, "r"));
        bool is_whole = read_objects(&search, input);
        fclose(input);
        if (!is_whole)
            return FAIL(err, "what git has read is cut short");
    }
    json_auto_t *outcome = mem_check(json_pack("{sO}", "found", search.found));
    return json_dumpfd(outcome, OUTCOME_FD, JSON_COMPACT) == 0 ||
           FAIL_ERRNO(err, "cannot write the search's outcome");
}
