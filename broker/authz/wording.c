#include "broker/authz/wording.h"

#include "common/text.h"
#include "common/token.h"

static bool is_no_layout(char c)
{
    return c != '\n' && c != '\r' && c != '\t';
}

static void add_escaped(struct buf *out, struct span text)
{
    while (text.len) {
        text_add_escaped(out, span_take_while(&text, is_no_layout));
        buf_add(out, span_take(&text, 1));
    }
}

json_t *wording_json(struct span text)
{
    AUTO_BUF struct buf shown = {0};
    add_escaped(&shown, text);
    if (buf_len(&shown))
        token_mask(buf_bytes(&shown), buf_len(&shown));
    /* What is left is UTF-8 by the measure of text_escape. */
    return mem_check(json_string_nocheck(buf_text(&shown)));
}

bool wording_is_text(struct span text)
{
    AUTO_BUF struct buf shown = {0};
    add_escaped(&shown, text);
    return buf_len(&shown) == text.len;
}

json_t *wording_credentials(const struct inflight *inflight)
{
    json_t *names = mem_check(json_array());
    for (size_t i = 0; i < inflight->use_count; i++) {
        size_t first = 0;
        while (inflight->uses[first].holding != inflight->uses[i].holding)
            first++;
        if (first == i)
            json_array_append_new(names,
                                  json_string(cached_secret_name(inflight->uses[i].holding)));
    }
    return names;
}
