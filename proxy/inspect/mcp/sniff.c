#include "proxy/inspect/mcp/sniff.h"

#include "common/encode.h"
#include "proxy/inspect/charset.h"
#include "proxy/json/jtext.h"

/* "tools/call" without its 's', which a parser that folds case also accepts as U+017F. */
#define CALL_NAME "tool/call"
#define METHOD_KEY "method"
/* UTF-32 has three NULs before a character. A gRPC message starts with four. */
#define NULS_MAX 3

static bool has_word(struct span text, const char *word)
{
    AUTO_FREE char *copy = span_dup(text);
    return strcasestr(copy, word) != NULL;
}

static bool is_declared_json(const struct head *request)
{
    const struct field *field = head_find(request, SPAN("content-type"));
    return field && has_word(field->value, "application/json");
}

/* In Shift JIS and its like a backslash can be half of a character, which moves a string's end. */
static bool has_plain_charset(const struct head *request)
{
    for (struct span type = head_value(request, SPAN("content-type")); type.len;) {
        struct span value = span_take_until(&type, ';');
        bool is_charset = has_word(value, "charset");
        span_take_until(&value, '=');
        REQUIRE(!is_charset || has_word(value, "utf") || has_word(value, "ascii") ||
                has_word(value, "8859") || has_word(value, "125"));
    }
    return true;
}

/*
 * Only S3 undoes aws-chunked, and it runs no tools. The other names are put in Content-Encoding by
 * mistake, and no server changes the bytes because of them.
 */
static bool needs_no_decoding(struct span coding)
{
    static const struct span names[] = {
        SPAN_INIT("aws-chunked"), SPAN_INIT("utf-8"),      SPAN_INIT("utf8"),
        SPAN_INIT("us-ascii"),    SPAN_INIT("iso-8859-1"), SPAN_INIT("binary"),
        SPAN_INIT("7bit"),        SPAN_INIT("8bit"),       SPAN_INIT("none"),
    };
    return SPAN_IS_LISTED(coding, names);
}

bool sniff_begin(struct sniff *sniff, const struct head *request, struct error *err)
{
    struct span type;
    struct span coding;
    if (!head_find_unique(request, SPAN("content-type"), &type) ||
        !head_find_unique(request, SPAN("content-encoding"), &coding))
        return FAIL(err, "Content-Type or Content-Encoding is repeated or misspelt");
    if (!charset_is_readable(type))
        return FAIL(err, "its charset could hide a call; send UTF-8");
    if (!needs_no_decoding(coding) && !inflater_choose(&sniff->inflater, coding))
        return FAIL(err,
                    "its Content-Encoding cannot be decoded here; use gzip or deflate, or none");
    sniff->is_compressed = sniff->inflater.coding != CODING_NONE;
    if (is_declared_json(request))
        sniff->finding = SNIFF_JSON;
    if (!has_plain_charset(request))
        sniff->wants = SNIFF_WANTS_NAME;
    else if (sniff->finding == SNIFF_JSON)
        sniff->wants = SNIFF_WANTS_KEY;
    return true;
}

/* Skips white space, byte order marks, and the NULs of the wide forms of Unicode. */
static enum sniff_finding read_start(unsigned *nuls, struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        char c = bytes.ptr[i];
        *nuls = c ? 0 : *nuls + 1;
        if (c == '{' || c == '[')
            return SNIFF_JSON;
        if (c ? !strchr(" \t\r\n\xef\xbb\xbf\xfe\xff", c) : *nuls > NULS_MAX)
            return SNIFF_NOT_JSON;
    }
    return SNIFF_NOTHING;
}

/* Undoes escapes byte by byte. Returns the ASCII character that `c` completes, or 0. */
static char unescape(struct sniff *sniff, char c)
{
    if (sniff->digits_left && hex_is_digit(c)) {
        sniff->escaped = sniff->escaped * 16 + (unsigned)hex_value(c);
        return (char)(--sniff->digits_left == 0 && sniff->escaped < 0x80 ? sniff->escaped : 0);
    }
    bool is_escaped = sniff->is_after_backslash;
    sniff->is_after_backslash = c == '\\' && !is_escaped;
    sniff->digits_left = is_escaped && c == 'u' ? 4 : is_escaped && c == 'x' ? 2 : 0;
    sniff->escaped = 0;
    return (char)(sniff->is_after_backslash || sniff->digits_left ? 0 : c);
}

/* Some parsers skip dashes and underscores in a key, so only its letters count. */
static void seek_key(struct sniff *sniff, char c)
{
    if (ascii_is_letter(c))
        sniff->matched = c == METHOD_KEY[sniff->matched] ? sniff->matched + 1 : c == METHOD_KEY[0];
    if (sniff->matched == strlen(METHOD_KEY)) {
        sniff->wants = SNIFF_WANTS_NAME;
        sniff->matched = 0;
    }
}

/* However loosely a server reads, a call has a brace, then the key, and then the name. */
static bool names_call(struct sniff *sniff, struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        if (bytes.ptr[i] == 0 || (unsigned char)bytes.ptr[i] >= 0x80)
            continue;
        char c = ascii_lower(unescape(sniff, bytes.ptr[i]));
        if (sniff->wants == SNIFF_WANTS_OBJECT && bytes.ptr[i] == '{')
            sniff->wants = SNIFF_WANTS_KEY;
        else if (sniff->wants == SNIFF_WANTS_KEY)
            seek_key(sniff, c);
        if (sniff->wants != SNIFF_WANTS_NAME || c == 0 || c == 's')
            continue;
        sniff->matched = c == CALL_NAME[sniff->matched] ? sniff->matched + 1 : c == CALL_NAME[0];
        if (sniff->matched == strlen(CALL_NAME))
            return true;
    }
    return false;
}

static void read_plain(struct sniff *sniff, struct span bytes)
{
    if (sniff->finding == SNIFF_NOTHING)
        sniff->finding = read_start(&sniff->plain_nuls, bytes);
    if (sniff->finding == SNIFF_JSON && names_call(sniff, bytes))
        sniff->finding = SNIFF_NAMES_CALL;
}

void sniff_add(struct sniff *sniff, struct span bytes)
{
    if (!sniff->is_compressed) {
        read_plain(sniff, bytes);
        return;
    }
    if (sniff->raw == SNIFF_NOTHING)
        sniff->raw = read_start(&sniff->raw_nuls, bytes);
    buf_add(&sniff->inflater.in, bytes);
}

bool sniff_has_work(const struct sniff *sniff)
{
    return sniff->finding != SNIFF_NOT_JSON && inflater_has_work(&sniff->inflater);
}

bool sniff_step(struct sniff *sniff, struct error *err)
{
    size_t before = buf_len(&sniff->plain);
    /* The server gets the compressed bytes, so they must not start like JSON themselves. */
    if (sniff->raw != SNIFF_NOT_JSON || !inflater_step(&sniff->inflater, &sniff->plain))
        return FAIL(err, "the compressed body is damaged");
    read_plain(sniff, span_skip(buf_span(&sniff->plain), before));
    return true;
}

void sniff_free(struct sniff *sniff)
{
    inflater_free(&sniff->inflater);
    buf_free(&sniff->plain);
    *sniff = (struct sniff){0};
}

static bool may_be_call(struct span message)
{
    struct sniff search = {.wants = SNIFF_WANTS_NAME};
    struct span method;
    /* A server may flatten a batch in a batch. */
    if (jtext_is(message, '['))
        return span_contains(message, '{') && names_call(&search, message);
    return !jtext_member(message, "method", &method) || names_call(&search, method);
}

static bool value_may_call(struct span text)
{
    struct error ignored;
    if (!jtext_check(text, &ignored))
        return true;
    struct span cursor = jtext_take(&text);
    if (jtext_is(cursor, '['))
        cursor = jtext_inside(cursor);
    for (struct span message; (message = jtext_take(&cursor)).len;) {
        if (may_be_call(message))
            return true;
    }
    return false;
}

static bool is_link_text(char c)
{
    return ascii_is_not_control(c) && !strchr("]{\"'`/#\\", c);
}

/* Markdown's [text]( is JSON to no parser, unless a string or a comment has begun in the text. */
static bool starts_with_link(struct span body)
{
    REQUIRE(span_starts_with(body, SPAN("[")));
    span_take_while(&body, is_link_text);
    return span_starts_with(body, SPAN("]("));
}

bool sniff_may_call(const struct head *request, struct span body)
{
    struct error ignored;
    if (!has_plain_charset(request))
        return true;
    if (jtext_check(body, &ignored))
        return value_may_call(body);
    /* A server that is told to expect JSON may skip what is not, and run the line after it. */
    REQUIRE(is_declared_json(request) || !starts_with_link(body));
    /* Lines that are each strict JSON (NDJSON) mean the same to every parser. */
    while (body.len) {
        struct span line = span_take_until(&body, '\n');
        if (line.len && !span_equal(line, SPAN("\r")) && value_may_call(line))
            return true;
    }
    return false;
}

bool sniff_is_mcp_socket(const struct head *head)
{
    for (size_t i = 0; head->upgrade.len && i < head->field_count; i++) {
        if (!span_equal_nocase(head->fields[i].name, SPAN("sec-websocket-protocol")))
            continue;
        for (struct span list = head->fields[i].value; list.len;) {
            if (span_equal_nocase(span_trim(span_take_until(&list, ',')), SPAN("mcp")))
                return true;
        }
    }
    return false;
}
