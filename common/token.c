#include "common/token.h"

/* Takes all up to the end of the next mark. Its last byte is rare, and memmem is slow to start. */
static void take_mark(struct span *cursor)
{
    struct span mark = SPAN(TOKEN_MARK);
    struct span taken;
    do {
        taken = span_take(cursor, span_find(*cursor, mark.ptr[mark.len - 1]) + 1);
    } while (cursor->len && !span_ends_with(taken, mark));
}

/* Takes all up to the end of the next token, and gives its random part. */
static struct span take_random_part(struct span *cursor)
{
    while (cursor->len) {
        take_mark(cursor);
        struct span rest = *cursor;
        struct span random = span_take_while(&rest, ascii_is_alnum);
        if (random.len >= TOKEN_RANDOM_LENGTH / 2)
            return span_take(cursor, random.len);
    }
    return SPAN("");
}

struct span token_find(struct span text)
{
    struct span cursor = text;
    struct span random = take_random_part(&cursor);
    if (random.len == 0)
        return random;

    const char *start = random.ptr - strlen(TOKEN_MARK);
    while (start > text.ptr && ascii_is_name_char(start[-1]))
        start--;
    return span_make(start, (size_t)(random.ptr + random.len - start));
}

void token_mask(char *text, size_t len)
{
    struct span cursor = span_make(text, len);
    for (struct span random = take_random_part(&cursor); random.len;) {
        /* A token may start in the last letters of this one, so it is found before they go. */
        struct span rest = span_make(random.ptr, random.len + cursor.len);
        struct span next = take_random_part(&rest);
        memset(text + (random.ptr - text), '*', MIN(random.len, TOKEN_RANDOM_LENGTH));
        random = next;
        cursor = rest;
    }
}
