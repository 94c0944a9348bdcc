#include "common/spelling.h"

#define GUESS_LENGTH_MAX 64

static const struct {
    struct span odd, plain;
} spaces[] = {
    {SPAN_INIT("\u00a0"), SPAN_INIT(" ")}, {SPAN_INIT("\u2002"), SPAN_INIT(" ")},
    {SPAN_INIT("\u2003"), SPAN_INIT(" ")}, {SPAN_INIT("\u2007"), SPAN_INIT(" ")},
    {SPAN_INIT("\u2009"), SPAN_INIT(" ")}, {SPAN_INIT("\u202f"), SPAN_INIT(" ")},
    {SPAN_INIT("\u3000"), SPAN_INIT(" ")}, {SPAN_INIT("\u200b"), SPAN_INIT("")},
    {SPAN_INIT("\u2060"), SPAN_INIT("")},  {SPAN_INIT("\ufeff"), SPAN_INIT("")},
};

static bool is_ascii(char c)
{
    return (unsigned char)c < 0x80;
}

static struct span take_plain(struct span *cursor)
{
    if (is_ascii(cursor->ptr[0]))
        return span_take_while(cursor, is_ascii);
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        if (span_take_prefix(cursor, spaces[i].odd))
            return spaces[i].plain;
    }
    return span_take(cursor, 1);
}

void typed_add_plain(struct buf *out, struct span text)
{
    while (text.len)
        buf_add(out, take_plain(&text));
}

bool typed_has_smart_quote(struct span text)
{
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201c", "\u201d",
                                         "\u201e", "\u00ab", "\u00bb"};
    span_take_while(&text, is_ascii);
    for (size_t i = 0; text.len && i < COUNT_OF(quotes); i++) {
        if (span_search(text, span_of(quotes[i])) < text.len)
            return true;
    }
    return false;
}

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* The optimal string alignment distance. */
static size_t count_slips(struct span a, struct span b)
{
    uint8_t cost[GUESS_LENGTH_MAX + 1][GUESS_LENGTH_MAX + 1];
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int least = cost[i - 1][j - 1] + !same_letter(a.ptr[i - 1], b.ptr[j - 1]);
            least = MIN(least, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.ptr[i - 1], b.ptr[j - 2]) &&
                same_letter(a.ptr[i - 2], b.ptr[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a.len][b.len];
}

bool spelling_is_one_edit(struct span a, struct span b)
{
    if (a.len > b.len + 1 || b.len > a.len + 1)
        return false;
    while (a.len && b.len && same_letter(a.ptr[0], b.ptr[0]))
        a = span_skip(a, 1), b = span_skip(b, 1);
    while (a.len && b.len && same_letter(a.ptr[a.len - 1], b.ptr[b.len - 1]))
        a.len--, b.len--;
    if (a.len == 2 && b.len == 2)
        return same_letter(a.ptr[0], b.ptr[1]) && same_letter(a.ptr[1], b.ptr[0]);
    return MAX(a.len, b.len) == 1;
}

void spelling_offer(struct spelling_guess *guess, const char *word)
{
    struct span candidate = span_of(word);
    if (guess->typed.len > GUESS_LENGTH_MAX || candidate.len > GUESS_LENGTH_MAX)
        return;
    size_t slips = count_slips(guess->typed, candidate);
    bool is_close = slips <= (candidate.len > 4 ? 2 : 1);
    if (is_close && (!guess->best || slips < guess->slips)) {
        guess->best = word;
        guess->slips = slips;
    }
}
