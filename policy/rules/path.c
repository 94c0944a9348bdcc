#include "policy/rules/path.h"

#include "common/encode.h"
#include "policy/rules/segment.h"

/* One match may take so many steps for each byte of its pattern and path. Real ones take few. */
#define STEPS_PER_BYTE 32
/* The cost of splitting one segment off: by looking for a slash, or else at each character. */
#define STEPS_PER_SEGMENT 2
#define BYTES_PER_QUICK_STEP 64
#define BYTES_PER_SLOW_STEP 2
#define SKIPPED_BYTES_PER_STEP 4

/* One pattern against one path, under one reading. */
struct path_match {
    unsigned reading;
    bool is_pattern; /* the path is a pattern too: only a wildcard matches one of its wildcards */
    int64_t steps_left;
};

struct path path_parse(struct span text)
{
    return (struct path){text, segment_ambiguities(text)};
}

int path_take_fully_decoded(struct span *cursor)
{
    int c = segment_take_char(cursor, READ_LOOSELY);
    while (c == '%' && cursor->len >= 2 && hex_value(cursor->ptr[0]) >= 0 &&
           hex_value(cursor->ptr[1]) >= 0) {
        struct span digits = span_take(cursor, 2);
        c = hex_value(digits.ptr[0]) * 16 + hex_value(digits.ptr[1]);
    }
    return c;
}

bool path_has_dot_segment(struct span text)
{
    size_t dots = 0;
    bool only_dots = true;
    REQUIRE(span_contains(text, '.') || span_contains(text, '%'));
    for (bool at_end = false; !at_end;) {
        at_end = text.len == 0;
        int c = at_end ? '/' : path_take_fully_decoded(&text);
        bool divides = c == '/' || c == '\\';
        if ((divides || c == ';' || c == '\0') && only_dots && (dots == 1 || dots == 2))
            return true;
        only_dots = divides || (only_dots && c == '.');
        dots = divides ? 0 : dots + 1;
    }
    return false;
}

static bool take_same_char(struct path_match *match, struct span *pattern, struct span *text)
{
    if (pattern->len == 0 || (match->is_pattern && text->ptr[0] == '*'))
        return false;
    return segment_take_char(pattern, match->reading) == segment_take_char(text, match->reading);
}

/* Lets a wildcard take, at little cost, the bytes at which the rest of its pattern cannot start. */
static void skip_to_likely(struct path_match *match, struct span pattern, struct span *text)
{
    char wanted = (char)segment_take_char(&pattern, READ_LOOSELY);
    size_t count = 0;
    while (count < text->len && text->ptr[count] != '%' && ascii_lower(text->ptr[count]) != wanted)
        count++;
    span_take(text, count);
    match->steps_left -= (int64_t)(count / SKIPPED_BYTES_PER_STEP);
}

/*
 * The usual glob match without recursion. After a mismatch, the last wildcard takes one more
 * character and the match resumes behind it. No earlier wildcard need be tried again, because the
 * last one can take any text that an earlier one could.
 */
static bool segment_matches(struct path_match *match, struct span pattern, struct span text)
{
    if (match->is_pattern && path_is_deep_wildcard(text))
        return false;
    /* A server that merges slashes would move the next segment into an empty one's place. */
    if (text.len == 0 && !(match->reading & READ_LOOSELY))
        return pattern.len == 0;

    struct span retry_pattern = {0};
    struct span retry_text = {0};
    while (text.len && match->steps_left-- > 0) {
        if (pattern.len && pattern.ptr[0] == '*') {
            span_take(&pattern, 1);
            if (pattern.len == 0)
                return true;
            retry_pattern = pattern;
            retry_text = text;
        } else if (!take_same_char(match, &pattern, &text)) {
            if (retry_text.len == 0)
                return false;
            segment_take_char(&retry_text, match->reading);
            skip_to_likely(match, retry_pattern, &retry_text);
            pattern = retry_pattern;
            text = retry_text;
        }
    }
    span_take_prefix(&pattern, SPAN("*"));
    return text.len == 0 && pattern.len == 0;
}

static bool take_segment(struct path_match *match, struct span *path, struct span *segment)
{
    size_t before = path->len;
    bool found = segment_take(path, match->reading, segment);
    size_t passed = before - path->len;
    bool is_quick = !(match->reading & READ_OTHER_DIVIDERS);
    match->steps_left -= (int64_t)(STEPS_PER_SEGMENT + passed / (is_quick ? BYTES_PER_QUICK_STEP
                                                                          : BYTES_PER_SLOW_STEP));
    return found;
}

/* The same method as segment_matches, with segments for characters and ** for the wildcard. */
static bool segments_match(struct path_match *match, struct span pattern, struct span text)
{
    struct span retry_pattern = {0};
    struct span retry_text = {0};
    while (match->steps_left > 0) {
        struct span wanted;
        struct span found;
        bool wants = take_segment(match, &pattern, &wanted);
        if (wants && path_is_deep_wildcard(wanted)) {
            if (pattern.len == 0)
                return true;
            retry_pattern = pattern;
            retry_text = text;
            continue;
        }
        if (!take_segment(match, &text, &found))
            return !wants;
        if (wants && segment_matches(match, wanted, found))
            continue;
        if (!take_segment(match, &retry_text, &found))
            return false;
        pattern = retry_pattern;
        text = retry_text;
    }
    return false;
}

static bool readings_match(const struct path *pattern, const struct path *path,
                           enum strictness strictness, bool is_pattern, struct match_budget *budget)
{
    bool is_loose = strictness == MATCH_LOOSE;
    unsigned ambiguities = pattern->ambiguities | path->ambiguities;
    /* A strict match need not hold with slashes merged: no wildcard matches an empty segment. */
    if (!is_loose)
        ambiguities &= ~(unsigned)READ_NO_EMPTY;

    /* `reading` counts down through every subset of the bits. */
    for (unsigned reading = ambiguities; !budget->is_exhausted;
         reading = (reading - 1) & ambiguities) {
        int64_t steps =
            MIN(STEPS_PER_BYTE * (int64_t)(pattern->text.len + path->text.len), budget->steps_left);
        struct path_match match = {is_loose ? reading | READ_LOOSELY : reading, is_pattern, steps};
        bool matches = segments_match(&match, pattern->text, path->text);

        budget->steps_left -= steps - match.steps_left;
        budget->is_exhausted = match.steps_left <= 0;
        /* One reading that matches decides a loose match, and one that does not, a strict one. */
        if (!budget->is_exhausted && (matches == is_loose || reading == 0))
            return matches;
    }
    return is_loose; /* P7 */
}

bool path_matches(const struct path *pattern, const struct path *path, enum strictness strictness,
                  struct match_budget *budget)
{
    return pattern->text.len == 0 || readings_match(pattern, path, strictness, false, budget);
}

bool path_covers(const struct path *outer, const struct path *inner, struct match_budget *budget)
{
    static const struct path everything = {SPAN_INIT("/**")};
    return outer->text.len == 0 ||
           readings_match(outer, inner->text.len ? inner : &everything, MATCH_STRICT, true, budget);
}

static bool segments_overlap(struct span a, struct span b)
{
    struct path_match match = {.steps_left = STEPS_PER_BYTE * (int64_t)(a.len + b.len + 1)};
    bool a_is_wild = span_contains(a, '*');
    if (a_is_wild && span_contains(b, '*'))
        return true;
    return segment_matches(&match, a_is_wild ? a : b, a_is_wild ? b : a) || match.steps_left <= 0;
}

bool path_overlaps(const struct path *a, const struct path *b)
{
    struct span rest_a = a->text;
    struct span rest_b = b->text;
    if (rest_a.len == 0 || rest_b.len == 0)
        return true;
    for (;;) {
        struct span from_a = {0};
        struct span from_b = {0};
        bool has_a = segment_take(&rest_a, 0, &from_a);
        bool has_b = segment_take(&rest_b, 0, &from_b);
        if (path_is_deep_wildcard(from_a) || path_is_deep_wildcard(from_b) || (!has_a && !has_b))
            return true;
        if (has_a != has_b || !segments_overlap(from_a, from_b))
            return false;
    }
}
