#include "proxy/upstream/hosts_file.h"

static bool is_space(char c)
{
    return c == ' ' || ascii_is_control(c);
}

static bool is_not_space(char c)
{
    return !is_space(c);
}

static struct span take_word(struct span *line)
{
    span_take_while(line, is_space);
    return span_take_while(line, is_not_space);
}

bool hosts_next(struct span *text, struct span name, struct address *address)
{
    while (text->len) {
        struct span line = span_take_until(text, '\n');
        line = span_take_until(&line, '#');
        struct span first = take_word(&line);
        for (struct span word = take_word(&line); word.len; word = take_word(&line)) {
            if (span_equal_nocase(word, name) && address_parse(address, first))
                return true;
        }
    }
    return false;
}
