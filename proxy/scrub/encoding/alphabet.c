#include "proxy/scrub/encoding/alphabet.h"

/* For each alphabet a character has two bits: it is in the alphabet, and it continues a run. */
#define IN_RUN(alphabets) ((alphabets) << 2)
#define BOTH (ALPHABET_KEYS | ALPHABET_TEXT)
#define KEY (BOTH | IN_RUN(BOTH))
#define TEXT (ALPHABET_TEXT | IN_RUN(ALPHABET_TEXT))
#define LINE_BREAK IN_RUN(BOTH)

/* The characters of keys and of base64, and `%\&#;` for percent, JSON and HTML escapes. */
/* clang-format off */
static const uint8_t classes[UINT8_MAX + 1] = {
    ['\n'] = LINE_BREAK, ['\r'] = LINE_BREAK,
    ['0' ... '9'] = KEY, ['A' ... 'Z'] = KEY, ['a' ... 'z'] = KEY,
    ['#'] = KEY, ['%'] = KEY, ['&'] = KEY, ['+'] = KEY, ['-'] = KEY, ['.'] = KEY, ['/'] = KEY,
    [':'] = KEY, [';'] = KEY, ['='] = KEY, ['\\'] = KEY, ['_'] = KEY, ['~'] = KEY,
    [' '] = TEXT, ['!'] = TEXT, ['"'] = TEXT, ['$'] = TEXT, ['\''] = TEXT, ['('] = TEXT,
    [')'] = TEXT, ['*'] = TEXT, [','] = TEXT, ['<'] = TEXT, ['>'] = TEXT, ['?'] = TEXT,
    ['@'] = TEXT, ['['] = TEXT, [']'] = TEXT, ['^'] = TEXT, ['`'] = TEXT, ['{'] = TEXT,
    ['|'] = TEXT, ['}'] = TEXT, [0x80 ... 0xff] = TEXT,
};
/* clang-format on */

static inline bool is_in(unsigned wanted, char c)
{
    return classes[(uint8_t)c] & wanted;
}

/* A run of base64 can fill a body, and four look-ups for each branch cross it faster. */
static inline bool are_four_in(unsigned wanted, const char *text)
{
    const uint8_t *c = (const uint8_t *)text;
    return classes[c[0]] & classes[c[1]] & classes[c[2]] & classes[c[3]] & wanted;
}

bool alphabet_has(enum alphabet alphabet, char c)
{
    return is_in(alphabet, c);
}

size_t alphabet_trailing_run(enum alphabet alphabet, struct span text)
{
    size_t start = text.len;
    while (start && is_in(alphabet, text.ptr[start - 1]))
        start--;
    return text.len - start;
}

/*
 * Nearly every scrubbed body comes here, so most of its bytes must not be looked up. Like Boyer and
 * Moore, this reads a candidate from its end backwards: the first byte that is outside the alphabet
 * rules out every start before it.
 */
struct span alphabet_take_run(enum alphabet alphabet, struct span *cursor, size_t least)
{
    const unsigned wanted = IN_RUN(alphabet);
    const struct span text = *cursor;
    size_t start = 0;
    size_t checked = 0; /* the bytes from `start` to here are known to be in the run */

    while (start + least <= text.len) {
        size_t end = start + least, at = end;
        while (at > checked && is_in(wanted, text.ptr[at - 1]))
            at--;
        if (at > checked) {
            start = at;
            checked = end;
            continue;
        }
        while (end + 4 <= text.len && are_four_in(wanted, text.ptr + end))
            end += 4;
        while (end < text.len && is_in(wanted, text.ptr[end]))
            end++;
        return span_skip(span_take(cursor, end), start);
    }
    *cursor = span_skip(text, text.len);
    return *cursor;
}
