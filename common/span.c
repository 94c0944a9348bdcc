#include "common/span.h"

const bool ascii_tchars[UINT8_MAX + 1] = {
    ['0' ... '9'] = true, ['A' ... 'Z'] = true, ['^' ... 'z'] = true, ['#' ... '\''] = true,
    ['!'] = true,         ['*'] = true,         ['+'] = true,         ['-'] = true,
    ['.'] = true,         ['|'] = true,         ['~'] = true,
};

bool span_is_listed(struct span name, const struct span *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (span_equal_nocase(name, names[i]))
            return true;
    }
    return false;
}

size_t span_search(struct span text, struct span wanted)
{
    if (wanted.len == 0)
        return 0;
    const char *found = text.len ? memmem(text.ptr, text.len, wanted.ptr, wanted.len) : NULL;
    return found ? (size_t)(found - text.ptr) : text.len;
}

struct span span_strip_end(struct span text, bool (*unwanted)(char))
{
    while (text.len && unwanted(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

struct span span_strip(struct span text, bool (*unwanted)(char))
{
    span_take_while(&text, unwanted);
    return span_strip_end(text, unwanted);
}

struct span span_trim(struct span text)
{
    return span_strip(text, ascii_is_blank);
}

bool span_to_number(struct span text, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (!ascii_is_digit(text.ptr[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, text.ptr[i] - '0', &value))
            return false;
    }
    if (text.len == 0 || value > max)
        return false;
    *number = value;
    return true;
}

char *span_dup(struct span text)
{
    char *copy = mem_alloc(text.len + 1);
    if (text.len)
        memcpy(copy, text.ptr, text.len);
    return copy;
}
