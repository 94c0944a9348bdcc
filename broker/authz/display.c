#include "broker/authz/display.h"

#include "common/encode.h"
#include "common/text.h"

static bool is_not_layout(char c)
{
    return c != '\n' && c != '\r' && c != '\t';
}

static void add_escaped(struct buf *out, struct span text)
{
    while (text.len) {
        text_add_escaped(out, span_take_while(&text, is_not_layout));
        buf_add(out, span_take(&text, 1));
    }
}

json_t *display_text(struct span text)
{
    AUTO_BUF struct buf shown = {0};
    add_escaped(&shown, text);
    mask_tokens(&shown);
    /* text_add_escaped has left only valid UTF-8. */
    return mem_check(json_string_nocheck(buf_text(&shown)));
}

static bool needs_no_escape(struct span text)
{
    AUTO_BUF struct buf shown = {0};
    add_escaped(&shown, text);
    return buf_len(&shown) == text.len;
}

json_t *display_credentials(const struct access_request *request)
{
    json_t *names = mem_check(json_array());
    for (size_t i = 0; i < request->use_count; i++) {
        size_t first = 0;
        while (request->uses[first].secret != request->uses[i].secret)
            first++;
        if (first == i)
            json_array_append_new(names, json_string(cached_secret_name(request->uses[i].secret)));
    }
    return names;
}

static void keep_start(struct buf *kept, struct span text)
{
    buf_clear(kept);
    buf_add(kept, span_head(text, MESSAGE_PREVIEW_MAX));
}

void display_set_preview(struct request_preview *preview, const struct message_preview *message)
{
    keep_start(&preview->query, message->query);
    keep_start(&preview->body, message->body);
    preview->is_query_cut = message->query.len > MESSAGE_PREVIEW_MAX;
    preview->is_upgrade = message->is_upgrade;
    /* The proxy cuts a body to this length, so one that has it may be longer. */
    preview->is_whole = message->is_whole && message->body.len < MESSAGE_PREVIEW_MAX;
    preview->is_final = message->is_final;
}

void display_free_preview(struct request_preview *preview)
{
    buf_free(&preview->query);
    buf_free(&preview->body);
}

static json_t *display_url(const struct target *target, struct span query)
{
    AUTO_BUF struct buf url = {0};
    bool is_default_port = target->port == scheme_default_port(target->scheme);

    buf_printf(&url, "%s://", scheme_name(target->scheme));
    host_format_authority(&url, &target->host, is_default_port ? 0 : target->port);
    percent_decode_unreserved(&url, target->path);
    if (query.len)
        buf_add_byte(&url, '?');
    percent_decode_unreserved(&url, query);

    /* Beyond ASCII there are blanks and look-alikes with which an agent could fake a second URL. */
    AUTO_BUF struct buf ascii = {0};
    for (size_t i = 0; i < buf_len(&url); i++) {
        unsigned char byte = (unsigned char)buf_bytes(&url)[i];
        buf_printf(&ascii, byte > ' ' && byte <= '~' ? "%c" : "%%%02X", byte);
    }
    return display_text(buf_span(&ascii));
}

static const char *body_state(const struct target *target, const struct request_preview *preview)
{
    if (target->scheme == SCHEME_TCP)
        return "tunnel";
    if (preview->is_upgrade)
        return "upgrade";
    if (preview->is_whole)
        return "whole";
    return buf_len(&preview->body) ? "partial" : "absent";
}

json_t *display_request(const struct access_request *request, const struct request_preview *preview)
{
    const struct target *target = &request->target;
    struct span body = buf_span(&preview->body);
    json_t *overrides = mem_check(json_array());

    for (size_t i = 0; i < request->override_count; i++)
        json_array_append_new(overrides, display_text(request->overrides[i]));
    return mem_check(json_pack("{s:o, s:o, s:o, s:b, s:o, s:o, s:b, s:s}", "method",
                               display_text(target->method), "overrides", overrides, "url",
                               display_url(target, buf_span(&preview->query)), "url_is_cut",
                               preview->is_query_cut, "credentials", display_credentials(request),
                               "body", display_text(body), "body_is_text", needs_no_escape(body),
                               "body_state", body_state(target, preview)));
}
