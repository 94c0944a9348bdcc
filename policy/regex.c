#include "policy/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define HEAP_MAX_KIB 4096

struct regex *regex_compile(struct span source, bool is_anchored, struct error *err)
{
    int problem;
    size_t offset;
    uint32_t options = PCRE2_MULTILINE | PCRE2_NEVER_UTF | (is_anchored ? PCRE2_ANCHORED : 0);
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.ptr, source.len, options, &problem, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR text[256];
        pcre2_get_error_message(problem, text, sizeof text);
        error_format(err, "%s, after %zu characters; write it in PCRE2's syntax", text, offset);
    }
    return (struct regex *)code;
}

void regex_free(struct regex *regex)
{
    pcre2_code_free((pcre2_code *)regex);
}

enum regex_result regex_search(const struct regex *regex, struct span text, size_t start,
                               bool is_whole, struct span *match)
{
    static pcre2_match_data *data;
    static pcre2_match_context *limits;
    if (!data) {
        data = mem_check(pcre2_match_data_create(1, NULL));
        limits = mem_check(pcre2_match_context_create(NULL));
        pcre2_set_match_limit(limits, REGEX_STEPS_MAX);
        pcre2_set_heap_limit(limits, HEAP_MAX_KIB);
    }

    int result = pcre2_match((const pcre2_code *)regex, (PCRE2_SPTR)text.ptr, text.len, start,
                             is_whole ? 0 : PCRE2_PARTIAL_HARD, data, limits);
    if (result == PCRE2_ERROR_NOMATCH)
        return REGEX_ABSENT;
    if (result < 0 && result != PCRE2_ERROR_PARTIAL)
        return REGEX_GAVE_UP;
    const size_t *ends = pcre2_get_ovector_pointer(data);
    *match = span_skip(span_head(text, ends[1]), ends[0]);
    return result < 0 ? REGEX_UNDECIDED : REGEX_FOUND;
}

/*
 * A stream is scanned through a window, so a match must have a bounded length: its reach. PCRE2
 * does not report that, so the code below measures an expression that has compiled. It refuses any
 * syntax that it does not know.
 */

#define COUNT_MAX 65535

static bool is_flag(char c)
{
    return c == 'i' || c == 's' || c == '-';
}

static bool take_escape(struct span *rest, struct error *err)
{
    struct span letter = span_take(rest, 1);
    if (span_equal(letter, SPAN("x")) && span_take_prefix(rest, SPAN("{")))
        span_take_until(rest, '}');
    return !span_all(letter, ascii_is_alnum) ||
           span_contains(SPAN("bBdDfhnrsStwWx"), *letter.ptr) ||
           FAIL(err, "\\%.*s cannot be used on a stream; spell out what it stands for",
                SPAN_ARGS(letter));
}

static bool take_class(struct span *rest, struct error *err)
{
    span_take_prefix(rest, SPAN("^"));
    span_take_prefix(rest, SPAN("]"));
    while (rest->len && !span_take_prefix(rest, SPAN("]"))) {
        char c = *span_take(rest, 1).ptr;
        if (!is_ascii(c))
            return FAIL(err, "a class holds single bytes; write other characters as (?:a|b)");
        if (c == '[')
            return FAIL(err, "a class holds a '['; write it as \\[, and [:digit:] as 0-9");
        TRY(c != '\\' || take_escape(rest, err));
    }
    return true;
}

static bool take_group_kind(struct span *rest, struct error *err)
{
    static const char *const kinds[] = {":", "=", "!", "<=", "<!", ">"};
    if (!span_take_prefix(rest, SPAN("?")))
        return true;
    size_t flags = span_take_while(rest, is_flag).len;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (span_take_prefix(rest, span_of(kinds[i])))
            return true;
    }
    return (flags && span_starts_with(*rest, SPAN(")"))) ||
           FAIL(err, "this kind of group cannot be used on a stream; use (?:...), a lookaround, "
                     "or the flags i and s");
}

/* How often the item before `rest` can occur. */
static bool take_count(struct span *rest, uint64_t *most, struct error *err)
{
    *most = 1;
    if (span_take_prefix(rest, SPAN("{"))) {
        struct span last = span_take_until(rest, '}');
        struct span first = span_take_while(&last, ascii_is_digit);
        if (!first.len ||
            !span_to_number(span_take_prefix(&last, SPAN(",")) || last.len ? last : first,
                            COUNT_MAX, most))
            return FAIL(err, "a count has no bound; write it like {8,64}, or a brace as \\{");
    } else if (!span_take_prefix(rest, SPAN("?"))) {
        return true;
    }
    if (!span_take_prefix(rest, SPAN("?")))
        span_take_prefix(rest, SPAN("+"));
    return true;
}

/* Takes alternatives up to the end of their group. PCRE2 has bounded how deep groups nest. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool take_group(struct span *rest, uint64_t *reach, struct error *err)
{
    uint64_t branch = 0;
    *reach = 0;
    while (rest->len && !span_take_prefix(rest, SPAN(")"))) {
        char c = *span_take(rest, 1).ptr;
        uint64_t item = 1;
        uint64_t count;
        if (c == '*' || c == '+' || c == '{')
            return FAIL(err, "'%c' has no bound; give a count such as {1,64}, or write \\%c", c, c);
        TRY(c != '\\' || take_escape(rest, err));
        TRY(c != '[' || take_class(rest, err));
        TRY(c != '(' || (take_group_kind(rest, err) && take_group(rest, &item, err)));
        size_t before = rest->len;
        TRY(take_count(rest, &count, err));
        if (!is_ascii(c) && rest->len < before)
            return FAIL(err, "a count would repeat one byte of a character; put it in (?:...)");
        branch = c == '|' ? 0 : branch + item * count;
        *reach = MAX(*reach, branch);
        if (*reach > REGEX_REACH_MAX)
            return FAIL(err, "it can span more than %zu bytes; match only the start",
                        REGEX_REACH_MAX);
    }
    return true;
}

bool regex_check(struct span source, struct error *err)
{
    if (source.len > REGEX_LENGTH_MAX)
        return FAIL(err, "it is longer than %zu bytes; split it up", REGEX_LENGTH_MAX);
    struct regex *regex = regex_compile(source, false, err);
    TRY(regex);
    uint32_t matches_empty = 1;
    pcre2_pattern_info((const pcre2_code *)regex, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    regex_free(regex);

    uint64_t reach;
    TRY(take_group(&source, &reach, err));
    return !matches_empty || FAIL(err, "it matches empty text; make it need a character");
}
