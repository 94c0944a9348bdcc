#include <jansson.h>
#include <stdio.h>

#include "common/encode.h"
#include "common/text.h"
#include "proxy/scrub/encoding/alphabet.h"
#include "proxy/scrub/encoding/nested.h"
#include "proxy/scrub/gram_index.h"
#include "tests/unit/proxy/scrub/model.h"
#include "tests/unit/unit.h"

static const char *const samples[] = {
    "sk-made-up-0123456789abcdefABCDEF",
    "a/b+c=d>>>???~~~end",
    "four",
    "pass \"word\" with\\slash %41 and more",
    "cl\xc3\xa9-\xf0\x9f\x94\x91-unicode",
    "abababababababab",
};

static struct scrub_set *set;
#define ANYONE ((struct scrub_scope){set})

static int make_set(void **state)
{
    (void)state;
    set = scrub_set_new();
    return 0;
}

static int free_set(void **state)
{
    (void)state;
    scrub_set_free(set);
    return 0;
}

static void add_secret(uint64_t id, struct span value)
{
    assert_true(add_to_set(set, id, value));
}

/* With a seed, the text comes in pieces of up to `most` bytes. Returns the count of redactions. */
static uint64_t scrub(struct buf *out, struct span text, uint64_t *seed, size_t most)
{
    struct scrubbing scrubbing = {ANYONE};
    AUTO(scrubber_free) struct scrubber scrubber = {&scrubbing};
    while (text.len) {
        struct span piece = span_take(&text, seed ? 1 + pick(seed, most) : text.len);
        buf_add(out, scrubber_feed(&scrubber, piece, false));
    }
    buf_add(out, scrubber_feed(&scrubber, SPAN(""), true));
    return scrubbing.redactions;
}

static uint64_t scrub_whole(struct scrub_scope scope, char *text, size_t len)
{
    struct scrubbing scrubbing = {scope};
    scrub_text(&scrubbing, text, len);
    return scrubbing.redactions;
}

static void assert_scrubs_to(const char *text, const char *expected)
{
    AUTO_BUF struct buf out = {0};
    scrub(&out, span_of(text), NULL, 0);
    assert_string_equal(buf_text(&out), expected);
}

static void add_with_some_escapes(struct buf *out, struct span text, const char *format,
                                  uint64_t *seed)
{
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = (unsigned char)text.ptr[i];
        bool may = c < 0x80 || format[0] == '%';
        if (may && (c == (unsigned char)format[0] || pick(seed, 5) == 0))
            buf_printf(out, format[0] == '%' ? "%%%02x" : "\\u%04X", c);
        else
            buf_add_byte(out, (char)c);
    }
}

enum {
    PLAIN,
    HEX,
    PERCENT,
    JSON,
    SOME_PERCENT,
    SOME_JSON,
    BASE64,
    BASE64URL,
    URL_BASE64,
    KINDS
};

/* Adds the secret in one of its forms. */
static void add_form(struct buf *out, struct span secret, size_t kind, uint64_t *seed)
{
    AUTO_BUF struct buf inner = {0};
    switch (kind) {
    case PLAIN:
        buf_add(out, secret);
        break;
    case HEX:
        hex_encode(out, secret);
        break;
    case PERCENT:
        percent_encode(out, secret);
        break;
    case JSON:
        text_add_json(&inner, secret);
        buf_add(out, span_skip(span_head(buf_span(&inner), buf_len(&inner) - 1), 1));
        break;
    case SOME_PERCENT:
    case SOME_JSON:
        add_with_some_escapes(out, secret, kind == SOME_JSON ? "\\" : "%", seed);
        break;
    case URL_BASE64:
        base64_encode(&inner, secret);
        percent_encode(out, buf_span(&inner));
        break;
    default:
        (kind == BASE64 ? base64_encode : base64url_encode)(out, secret);
    }
}

static void add_noise(struct buf *out, struct span secret, uint64_t *seed)
{
    static const char *const noise[] = {" ", "\t", "%", "\\", "%2", "\\u00", "=", "A", "\"", "*"};
    for (size_t count = pick(seed, 6); count; count--) {
        if (pick(seed, 4))
            buf_add_text(out, PICK_FROM(seed, noise));
        else if (pick(seed, 4))
            buf_add(out, span_head(secret, pick(seed, secret.len)));
        else
            buf_printf(out, "%0*d", (int)pick(seed, 600), 7);
    }
}

TEST(every_form_becomes_stars_whatever_surrounds_it)
{
    uint64_t seed = 2;
    for (int round = 0; round < 6000; round++) {
        struct span secret = span_of(PICK_FROM(&seed, samples));
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf out = {0};
        add_secret(1, secret);

        add_noise(&text, secret, &seed);
        size_t start = buf_len(&text);
        add_form(&text, secret, pick(&seed, KINDS), &seed);
        size_t end = buf_len(&text);
        add_noise(&text, secret, &seed);

        assert_true(scrub(&out, buf_span(&text), &seed, 40) > 0);
        assert_int_equal(buf_len(&out), buf_len(&text));
        if (strspn(buf_text(&out) + start, "*") < end - start)
            fail_msg("%s became %s", buf_text(&text), buf_text(&out));
    }
}

TEST(the_result_does_not_depend_on_how_bytes_are_split)
{
    uint64_t seed = 3;
    for (int round = 0; round < 3000; round++) {
        struct span two[] = {span_of(PICK_FROM(&seed, samples)),
                             span_of(PICK_FROM(&seed, samples))};
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf split = {0};
        add_secret(1, two[0]);
        add_secret(2, two[1]);
        for (size_t count = pick(&seed, 6); count; count--) {
            add_noise(&text, PICK_FROM(&seed, two), &seed);
            add_form(&text, PICK_FROM(&seed, two), pick(&seed, KINDS), &seed);
        }

        uint64_t redactions = scrub(&split, buf_span(&text), &seed, round % 4 ? 50 : 1);
        buf_text(&text);
        assert_int_equal(redactions, scrub_whole(ANYONE, buf_bytes(&text), buf_len(&text)));
        assert_string_equal(buf_text(&split), buf_text(&text));
    }
}

/* Escapes all punctuation but what `layer`'s usual encoders leave, in a spelling picked once. */
static void escape_layer(struct buf *text, size_t layer, uint64_t *seed)
{
    static const char *const special[] = {"\"\\/+&\n\r", "\"\\/+&%=?> \n\r", "\"&/+=>"};
    bool is_hex = pick(seed, 2);
    struct buf out = {0};
    for (size_t i = 0; i < buf_len(text); i++) {
        char c = buf_bytes(text)[i];
        if (!strchr(special[layer], c))
            buf_add_byte(&out, c);
        else if (layer == 0 && strchr("\"\\/\n\r", c))
            buf_printf(&out, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : c);
        else if (layer == 2 && strchr("\"&>", c))
            buf_add_text(&out, c == '"' ? "&quot;" : c == '&' ? "&amp;" : "&gt;");
        else if (layer == 2)
            buf_printf(&out, is_hex ? "&#x%X;" : "&#%d;", c);
        else
            buf_printf(&out, layer == 1 ? "%%%02X" : "\\u%04x", c);
    }
    buf_free(text);
    *text = out;
}

TEST(a_secret_is_found_under_any_three_layers_of_escapes)
{
    uint64_t seed = 5;
    for (int round = 0; round < 3000; round++) {
        struct span secret = span_of(PICK_FROM(&seed, samples));
        AUTO_BUF struct buf form = {0}, text = {0}, out = {0};
        add_secret(1, secret);
        add_form(&form, secret, pick(&seed, 2) ? PLAIN : BASE64, &seed);
        for (size_t layers = 1 + pick(&seed, NESTED_DEPTH_MAX); layers; layers--)
            escape_layer(&form, pick(&seed, 3), &seed);

        int start = 1 + (int)pick(&seed, 130);
        buf_printf(&text, "%*s%s!", start, "(", buf_text(&form));
        assert_int_equal(scrub(&out, buf_span(&text), &seed, round % 3 ? 200 : 1), 1);
        if (strspn(buf_text(&out) + start, "*") != buf_len(&form))
            fail_msg("%s became %s", buf_text(&text), buf_text(&out));
    }
}

/* What is left of a text that is base64 in lines, once its stars are read as zeros. */
static void assert_decodes_without(struct span text, struct span secret)
{
    AUTO_BUF struct buf joined = {0}, decoded = {0};
    for (size_t i = 0; i < text.len; i++) {
        if (!ascii_is_control(text.ptr[i]))
            buf_add_byte(&joined, text.ptr[i] == '*' ? 'A' : text.ptr[i]);
    }
    assert_true(base64_decode(&decoded, buf_span(&joined)));
    for (size_t i = 0; i + 2 <= secret.len; i++)
        assert_int_equal(span_search(buf_span(&decoded), span_make(secret.ptr + i, 2)),
                         buf_len(&decoded));
}

TEST(base64_in_lines_is_found_wherever_they_break)
{
    static const size_t widths[] = {60, 64, 70, 76};
    uint64_t seed = 6;
    for (int round = 0; round < 1000; round++) {
        struct span secret = span_of(PICK_FROM(&seed, samples));
        AUTO_BUF struct buf file = {0}, encoded = {0}, text = {0}, out = {0};
        add_secret(1, secret);
        for (size_t count = pick(&seed, 500); count; count--)
            buf_add_byte(&file, '^');
        buf_printf(&file, "%.*s^^^^^^^^", SPAN_ARGS(secret));
        base64_encode(&encoded, buf_span(&file));

        size_t width = PICK_FROM(&seed, widths);
        const char *line_end = pick(&seed, 2) ? "\n" : "\r\n";
        for (struct span rest = buf_span(&encoded); rest.len;) {
            buf_add(&text, span_take(&rest, width));
            buf_add_text(&text, line_end);
        }
        bool is_escaped = pick(&seed, 2);
        if (is_escaped)
            escape_layer(&text, pick(&seed, 2), &seed);
        assert_true(scrub(&out, buf_span(&text), &seed, round % 10 ? 200 : 1) > 0);
        if (!is_escaped)
            assert_decodes_without(buf_span(&out), secret);
    }
}

TEST(only_a_full_line_of_base64_waits_for_the_next)
{
    add_secret(1, SPAN("some-secret"));
    for (int width = 1; width < 100; width++) {
        AUTO_FREE char *base64 = mem_format("log Z%0*d\n", width - 1, 0);
        AUTO_FREE char *event = mem_format("%s\n", base64);
        AUTO_FREE char *digest = mem_format("sha256:%0*d\n", width, 0);
        assert_int_equal(scrub_set_holdback(set, span_of(base64)),
                         width >= 60 && width <= 80 ? width + 1 : 0);
        assert_int_equal(scrub_set_holdback(set, span_of(event)), 0);
        assert_int_equal(scrub_set_holdback(set, span_of(digest)), 0);
    }
}

TEST(a_secret_counts_only_for_its_own_hosts)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(SPAN("postgres"));
    struct host api, below, other;
    struct error err;
    assert_true(host_parse(&api, SPAN("api.test"), &err));
    assert_true(host_parse(&below, SPAN("a.files.test"), &err));
    assert_true(host_parse(&other, SPAN("files.test"), &err));
    assert_false(scrub_set_add(set, 1, secret, SPAN("a*b"), &err));
    assert_non_null(strstr(err.text, "the hosts of a secret cannot be read"));
    assert_false(add_to_set(set, 1, SPAN("abc")));
    assert_int_equal(scrub_set_version(ANYONE), 0);
    assert_true(scrub_set_add(set, 1, secret, SPAN(" api.test *.files.test "), &err));

    const struct scrub_scope scopes[] = {
        {set, &other}, {set, &api}, {set, &below}, {set, &other, &api}};
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        char text[] = "postgres &#112;ostgres";
        assert_int_equal(scrub_whole(scopes[i], text, strlen(text)), i ? 2 : 0);
        assert_int_equal(scrub_set_version(scopes[i]) > 0, i > 0);
    }
}

TEST(base64_is_found_at_every_alignment_with_its_edges)
{
    add_secret(1, SPAN("s3cr3t-v4lu3"));
    assert_scrubs_to("czNjcjN0LXY0bHUz", "****************");
    assert_scrubs_to("OnMzY3IzdC12NGx1Mw==", "O*******************");
    assert_scrubs_to("dTpzM2NyM3QtdjRsdTM6eA==", "dT*****************6eA==");
}

TEST(other_spellings_are_found_and_other_text_is_left)
{
    add_secret(1, SPAN("open sesame/Z"));
    assert_scrubs_to("a=open+sesame%2FZ&b", "a=***************&b");
    assert_scrubs_to("\"open sesame\\/Z\"", "\"**************\"");
    assert_scrubs_to("6F70656E20736573616D652F5A.", "**************************.");
    assert_scrubs_to("open sesame/z open sesame%2", "open sesame/z open sesame%2");
    scrub_set_remove(set, 1);
    assert_scrubs_to("open sesame/Z", "open sesame/Z");
}

TEST(what_is_held_back_does_not_depend_on_the_value)
{
    static const char *const texts[] = {"guess sk-aaaa", "guess sk-bbbb", "data: 1\n\n",
                                        "{\"a\":1}"};
    static const size_t held[] = {7, 7, 0, 0};
    for (int value = 0; value < 2; value++) {
        add_secret(1, value ? SPAN("sk-aaaaaaaaaaaaaaaa") : SPAN("zy_9876543210+/=ABC"));
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            assert_int_equal(scrub_set_holdback(set, span_of(texts[i])), held[i]);
    }
    AUTO_FREE char *endless = mem_format("%09000d", 0);
    assert_in_range(scrub_set_holdback(set, span_of(endless)), 6 * 19, 8 * 19 + 128);
}

TEST(a_secret_added_to_an_open_stream_is_found)
{
    struct scrubber scrubber = {&(struct scrubbing){ANYONE}};
    assert_span(scrubber_feed(&scrubber, SPAN("before"), false), "before");
    add_secret(1, SPAN("late-secret"));
    assert_span(scrubber_feed(&scrubber, SPAN(" late-secret\n"), false), " ***********\n");
    scrubber_free(&scrubber);
}

TEST(each_of_many_secrets_is_found)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf out = {0};
    for (uint64_t id = 0; id < 709; id++) {
        AUTO_FREE char *secret = mem_format("sk-shared-prefix-%08x", (unsigned)(id * 2654435761U));
        add_secret(id, span_of(secret));
        buf_printf(&text, "%s ", secret);
    }
    assert_int_equal(scrub(&out, buf_span(&text), NULL, 0), 709);
    assert_int_equal(strspn(buf_text(&out), "* "), buf_len(&text));
}

/* Takes one character of `choices`, as it is or under an escape. */
static bool take_one_of(struct span *text, const char *choices)
{
    for (; *choices; choices++) {
        struct span wanted = span_make(choices, 1);
        size_t length = model_match(*text, wanted, '%') ?: model_match(*text, wanted, '\\');
        if (length)
            return span_take(text, length).len;
    }
    return false;
}

/* Adds the form if it stands at `at`, with the characters of base64 that it shares. */
static void model_find_at(const struct model_form *form, struct span text, size_t at,
                          struct scrub_matches *found)
{
    static const char base64[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_";
    static const char escapes[] = {0, '%', '\\'};
    for (size_t i = 0; i < (form->is_hex ? 1 : COUNT_OF(escapes)); i++) {
        size_t length = model_match(span_skip(text, at), buf_span(&form->text), escapes[i]);
        struct span rest = span_skip(text, at + length);
        if (length == 0)
            continue;
        if (form->total % 3 && take_one_of(&rest, base64)) {
            for (size_t left = 3 - form->total % 3; left && take_one_of(&rest, "=");)
                left--;
        }
        bool shares_first = form->before && at && span_contains(span_of(base64), text.ptr[at - 1]);
        *APPEND(found->items, found->count) =
            (struct scrub_match){at - shares_first, text.len - rest.len};
    }
}

/* Tries every form at every place. */
static void model_search(void *context, struct span text, struct scrub_matches *found)
{
    const struct model *model = context;
    for (const struct model_form *form = model->forms; form < model->forms + model->count; form++) {
        char first = *buf_span(&form->text).ptr;
        for (size_t at = 0; at < text.len; at++) {
            if (text.ptr[at] == first || text.ptr[at] == '%' || text.ptr[at] == '\\')
                model_find_at(form, text, at, found);
        }
    }
}

/* Stars what the model finds in place, and what `got` has starred of what it finds deeper. */
static void model_scrub(struct buf *out, const struct buf *secrets, struct span text,
                        struct span got)
{
    AUTO(model_free) struct model model = {0};
    struct scrub_matches found = {0};
    for (size_t id = 0; id < MODEL_SECRETS_MAX; id++) {
        if (buf_len(&secrets[id]))
            model_add_secret(&model, buf_span(&secrets[id]));
    }
    buf_add(out, text);
    model_search(&model, text, &found);
    for (size_t i = 0; i < found.count; i++)
        memset(buf_bytes(out) + found.items[i].start, '*',
               found.items[i].end - found.items[i].start);

    found.count = 0;
    if (!span_equal(buf_span(out), got))
        nested_find(text, model_search, &model, &found);
    for (size_t i = 0; i < found.count; i++)
        memcpy(buf_bytes(out) + found.items[i].start, got.ptr + found.items[i].start,
               found.items[i].end - found.items[i].start);
    mem_free(found.items);
}

/* Secrets often begin alike, begin one another, repeat themselves or look like escapes. */
static void change_secret(struct buf *secrets, size_t id, size_t least, bool is_key, uint64_t *seed)
{
    static const char *const pieces[] = {
        "a",
        "a",
        "b",
        "Z",
        "7",
        "-",
        "/",
        "+",
        "~",
        "%",
        "%41",
        "\\",
        "\\u0041",
        "41",
        " ",
        "\"",
        "?",
        "\xc3\xa9",
        "\xe4\xb8\xad",
        "\xf0\x9f\x94\x91",
    };
    const size_t key_pieces = 14;
    struct buf value = {0};
    if (pick(seed, 4)) {
        buf_add(&value, span_head(buf_span(&secrets[pick(seed, MODEL_SECRETS_MAX)]),
                                  pick(seed, 3) * pick(seed, 40)));
        for (size_t len = least + pick(seed, 12); buf_len(&value) < len;)
            buf_add_text(&value, pieces[pick(seed, is_key ? key_pieces : COUNT_OF(pieces))]);
        add_secret(id, buf_span(&value));
    } else {
        scrub_set_remove(set, id);
    }
    buf_free(&secrets[id]);
    secrets[id] = value;
}

static void add_unicode_escapes(struct buf *out, struct span text)
{
    json_t *string = json_stringn(text.ptr, text.len);
    AUTO_FREE char *dump =
        json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_ESCAPE_SLASH);
    buf_add_text(out, dump);
    json_decref(string);
}

static void add_case(struct buf *text, struct span secret, uint64_t *seed)
{
    AUTO_BUF struct buf inner = {0};
    add_noise(text, secret, seed);
    buf_add(&inner, span_head(SPAN("u:"), pick(seed, 3)));
    add_form(&inner, secret, pick(seed, KINDS), seed);

    size_t way = pick(seed, 8);
    size_t escaped = pick(seed, buf_len(&inner));
    if (way == 0) {
        add_unicode_escapes(text, secret);
    } else if (way < 5) { /* one escape anywhere, or nothing else */
        for (size_t i = 0; i < buf_len(&inner); i++) {
            if (i == escaped || way > 2)
                buf_printf(text, way % 2 ? "%%%02X" : "\\u%04x", (uint8_t)buf_bytes(&inner)[i]);
            else
                buf_add_byte(text, buf_bytes(&inner)[i]);
        }
    } else {
        add_form(text, buf_span(&inner), way == 5 ? BASE64 : PLAIN, seed);
    }
    if (buf_len(text) && pick(seed, 4) == 0)
        buf_bytes(text)[buf_len(text) - 1 - pick(seed, MIN(buf_len(text), 40))] ^= 1;
}

TEST(the_search_agrees_with_a_naive_one_while_secrets_come_and_go)
{
    static const size_t least[] = {4, 6, 10, 14, 24, 45, 60, 125};
    static const size_t piece_sizes[] = {1, 7, 90, 5000};
    uint64_t seed = 4;
    for (int trial = 0; trial < 36; trial++) {
        struct buf secrets[MODEL_SECRETS_MAX] = {0};
        size_t ids = trial % 3 ? MODEL_SECRETS_MAX : 2;
        size_t shortest = PICK_FROM(&seed, least);
        bool is_key = pick(&seed, 2);
        for (int round = 0; round < 50; round++) {
            AUTO_BUF struct buf text = {0};
            AUTO_BUF struct buf out = {0};
            AUTO_BUF struct buf expected = {0};
            change_secret(secrets, pick(&seed, ids), pick(&seed, 20) ? shortest : 4, is_key, &seed);
            for (int count = 0; count < 4; count++)
                add_case(&text, buf_span(&secrets[pick(&seed, ids)]), &seed);

            scrub(&out, buf_span(&text), &seed, PICK_FROM(&seed, piece_sizes));
            model_scrub(&expected, secrets, buf_span(&text), buf_span(&out));
            if (!span_equal(buf_span(&out), buf_span(&expected)))
                fail_msg("%s\nbecame\n%s\nand not\n%s", buf_text(&text), buf_text(&out),
                         buf_text(&expected));
        }
        for (size_t id = 0; id < MODEL_SECRETS_MAX; id++) {
            scrub_set_remove(set, id);
            buf_free(&secrets[id]);
        }
    }
}

TEST(each_alphabet_has_the_characters_that_it_should)
{
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        char c = (char)byte;
        assert_int_equal(alphabet_has(ALPHABET_TEXT, c), !ascii_is_control(c));
        assert_int_equal(alphabet_has(ALPHABET_KEYS, c),
                         ascii_is_alnum(c) || span_contains(SPAN("+/-_=.~:%&#;\\"), c));
    }
}

TEST(every_character_of_a_secret_is_found_under_each_of_its_escapes)
{
    for (int c = ' '; c < 0x7f; c++) {
        AUTO_FREE char *secret = mem_format("made-up%cvalue", c);
        add_secret(1, span_of(secret));
        for (size_t i = 0; i < 4; i++) {
            AUTO_BUF struct buf text = {0};
            buf_add_text(&text, "\tmade-up");
            buf_printf(&text,
                       i == 0   ? "%%%02x"
                       : i == 1 ? "%%%02X"
                       : i == 2 ? "\\u%04x"
                                : "&#%d;",
                       c);
            buf_add_text(&text, "value\t");
            assert_int_equal(scrub_whole(ANYONE, buf_bytes(&text), buf_len(&text)), 1);
        }
    }
}

TEST(skipping_misses_no_run_that_is_long_enough)
{
    uint64_t seed = 7;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUF struct buf text = {0};
        size_t least = 1 + pick(&seed, 12);
        for (size_t count = pick(&seed, 80); count; count--)
            buf_add_byte(&text, "aaaa%\n "[pick(&seed, 7)]);

        struct span cursor = buf_span(&text);
        for (struct span rest = cursor; rest.len;) {
            struct span wanted = span_take_until(&rest, ' ');
            if (wanted.len < least)
                continue;
            struct span run = alphabet_take_run(ALPHABET_KEYS, &cursor, least);
            assert_true(run.ptr == wanted.ptr && run.len == wanted.len);
        }
        assert_int_equal(alphabet_take_run(ALPHABET_KEYS, &cursor, least).len, 0);
    }
}

static void count_visit(void *context, size_t start)
{
    (void)start;
    ++*(size_t *)context;
}

TEST(forms_that_begin_alike_are_one_candidate_and_leave_no_trace)
{
    struct gram_index index;
    size_t visits = 0;
    gram_index_init(&index, 16, 20);
    for (int i = 0; i < 20; i++)
        gram_index_add(&index, SPAN("sk-shared-prefix-and-more"));
    gram_index_find(&index, SPAN("a sk-shared-prefix, no more"), count_visit, &visits);
    assert_int_equal(visits, 1);

    for (int i = 0; i < 20; i++)
        gram_index_remove(&index, SPAN("sk-shared-prefix-and-more"));
    for (size_t i = 0; i < (size_t)1 << (32 - index.shift); i++)
        assert_true(index.bloom[i] == 0 && index.buckets[i] == 0);
    gram_index_free(&index);
}

/* Each secret is a known beginning and random characters; short ones must not weaken long ones. */
TEST(a_right_guess_at_what_follows_a_known_beginning_costs_no_more_than_a_wrong_one)
{
    static const struct {
        const char *known;
        size_t len;
    } kinds[] = {{"", 6}, {"", 20}, {"tok_", 32}, {"key_", 40}, {"sk-made-up-03-", 108}};
    const size_t guessed = 7;
    uint64_t seed = 9;

    for (size_t id = 0; id < COUNT_OF(kinds); id++) {
        AUTO_BUF struct buf secret = {0};
        for (buf_add_text(&secret, kinds[id].known); buf_len(&secret) < kinds[id].len;)
            buf_add_byte(&secret, (char)('a' + pick(&seed, 26)));
        add_secret(id, buf_span(&secret));
        size_t right = strlen(kinds[id].known) + guessed;

        for (int round = 0; kinds[id].known[0] && round < 300; round++) {
            AUTO_BUF struct buf guess = {0}, near = {0}, whole = {0};
            struct scrub_matches found = {0};
            buf_add(&guess, span_head(buf_span(&secret), right));
            buf_printf(&guess, "%0*d", (int)(kinds[id].len - right), 0);
            buf_printf(&near, "%*s", round % 70, "");
            add_form(&near, buf_span(&guess), (size_t)round % KINDS, &seed);
            add_form(&whole, buf_span(&secret), (size_t)round % KINDS, &seed);
            assert_int_equal(scrub_set_find(ANYONE, buf_span(&near), buf_len(&near), &found), 0);
            assert_true(scrub_set_find(ANYONE, buf_span(&whole), buf_len(&whole), &found) > 0);
            mem_free(found.items);
        }
    }
}

TEST(bytes_that_are_held_back_are_not_searched_again_and_again)
{
    struct scrubber scrubber = {&(struct scrubbing){ANYONE}};
    add_secret(1, SPAN("held-secret"));
    assert_span(scrubber_feed(&scrubber, SPAN("a b-held-secret"), false), "a ");
    for (int i = 0; i < 20; i++)
        assert_span(scrubber_feed(&scrubber, SPAN("x"), false), "");
    assert_int_equal(scrubber.matches.count, 0);
    assert_span(scrubber_feed(&scrubber, SPAN(" "), false), "b-***********xxxxxxxxxxxxxxxxxxxx ");
    scrubber_free(&scrubber);
}

TEST(an_endless_run_in_tiny_pieces_is_searched_in_large_steps)
{
    static const char *const units[] = {
        "%2541",
        "%2541-zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz\n",
    };
    AUTO_FREE char *secret = mem_format("k%0999d", 7);
    add_secret(1, span_of(secret));
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct scrubber scrubber = {&(struct scrubbing){ANYONE}};
        uint64_t searches = 0;
        for (size_t at = 0; at < 3 * scrub_set_longest_match(set); at++) {
            struct span byte = span_make(units[i] + at % strlen(units[i]), 1);
            searches += scrubber_feed(&scrubber, byte, false).len > 0;
        }
        assert_in_range(searches, 8, 20);
        scrubber_free(&scrubber);
    }
}

TEST(a_bounded_search_reaches_its_last_start_and_no_further)
{
    static const char *const spellings[] = {"held-secret", "held-secre%74", "%68eld-secret"};
    add_secret(1, SPAN("held-secret"));
    for (int start = 1; start < 100; start++) {
        for (size_t i = 0; i < COUNT_OF(spellings); i++) {
            AUTO_FREE char *text = mem_format("%*s%-99s", start, "", spellings[i]);
            struct scrub_matches found = {0};
            scrub_set_find(ANYONE, span_of(text), (size_t)start - 1, &found);
            assert_int_equal(found.count, 0);
            scrub_set_find(ANYONE, span_of(text), (size_t)start, &found);
            assert_true(found.count > 0);
            mem_free(found.items);
        }
    }
}

TEST(a_clean_message_is_not_copied)
{
    struct scrubber scrubber = {&(struct scrubbing){ANYONE}};
    struct span body = SPAN("{\"text\":\"nothing to hide\"}");
    add_secret(1, SPAN("some-secret"));
    assert_ptr_equal(scrubber_feed(&scrubber, body, false).ptr, body.ptr);
    assert_null(scrubber.held.data);
    scrubber_free(&scrubber);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_form_becomes_stars_whatever_surrounds_it, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(the_result_does_not_depend_on_how_bytes_are_split, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(a_secret_is_found_under_any_three_layers_of_escapes,
                                        make_set, free_set),
        cmocka_unit_test_setup_teardown(base64_in_lines_is_found_wherever_they_break, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(only_a_full_line_of_base64_waits_for_the_next, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(a_secret_counts_only_for_its_own_hosts, make_set, free_set),
        cmocka_unit_test_setup_teardown(base64_is_found_at_every_alignment_with_its_edges, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(other_spellings_are_found_and_other_text_is_left, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(what_is_held_back_does_not_depend_on_the_value, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(a_secret_added_to_an_open_stream_is_found, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(each_of_many_secrets_is_found, make_set, free_set),
        cmocka_unit_test_setup_teardown(
            the_search_agrees_with_a_naive_one_while_secrets_come_and_go, make_set, free_set),
        cmocka_unit_test_setup_teardown(each_alphabet_has_the_characters_that_it_should, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(
            every_character_of_a_secret_is_found_under_each_of_its_escapes, make_set, free_set),
        cmocka_unit_test_setup_teardown(skipping_misses_no_run_that_is_long_enough, make_set,
                                        free_set),
        cmocka_unit_test_setup_teardown(forms_that_begin_alike_are_one_candidate_and_leave_no_trace,
                                        make_set, free_set),
        cmocka_unit_test_setup_teardown(
            a_right_guess_at_what_follows_a_known_beginning_costs_no_more_than_a_wrong_one,
            make_set, free_set),
        cmocka_unit_test_setup_teardown(bytes_that_are_held_back_are_not_searched_again_and_again,
                                        make_set, free_set),
        cmocka_unit_test_setup_teardown(an_endless_run_in_tiny_pieces_is_searched_in_large_steps,
                                        make_set, free_set),
        cmocka_unit_test_setup_teardown(a_bounded_search_reaches_its_last_start_and_no_further,
                                        make_set, free_set),
        cmocka_unit_test_setup_teardown(a_clean_message_is_not_copied, make_set, free_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
