#include "broker/authz/sight.h"

#include "broker/authz/wording.h"
#include "common/encode.h"

/* Gives whether all of `text` was kept. */
static bool keep(struct buf *kept, struct span text)
{
    buf_clear(kept);
    buf_add(kept, span_head(text, MESSAGE_PREVIEW_MAX));
    return text.len <= MESSAGE_PREVIEW_MAX;
}

void sight_set_query(struct sight *sight, struct span query)
{
    sight->is_query_cut = !keep(&sight->query, query);
}

void sight_set_body(struct sight *sight, struct span start, bool has_ended, bool is_final)
{
    /* The proxy cuts a body to this length, so one that has it may be longer. */
    sight->is_whole = keep(&sight->body, start) && has_ended && start.len < MESSAGE_PREVIEW_MAX;
    sight->is_final = is_final;
}

void sight_free(struct sight *sight)
{
    buf_free(&sight->query);
    buf_free(&sight->body);
}

static json_t *describe_url(const struct sight *sight, const struct target *target)
{
    AUTO_BUF struct buf url = {0};
    bool is_usual_port = target->port == scheme_default_port(target->scheme);

    buf_printf(&url, "%s://", scheme_name(target->scheme));
    host_format_authority(&url, &target->host, is_usual_port ? 0 : target->port);
    percent_decode_unreserved(&url, target->path);
    if (buf_len(&sight->query))
        buf_add_byte(&url, '?');
    percent_decode_unreserved(&url, buf_span(&sight->query));

    /* Beyond ASCII there are blanks and look-alikes with which to draw a second URL. */
    AUTO_BUF struct buf ascii = {0};
    for (size_t i = 0; i < buf_len(&url); i++) {
        unsigned char byte = (unsigned char)buf_bytes(&url)[i];
        buf_printf(&ascii, byte > ' ' && byte <= '~' ? "%c" : "%%%02X", byte);
    }
    return wording_json(buf_span(&ascii));
}

static const char *body_state(const struct sight *sight, const struct target *target)
{
    if (target->scheme == SCHEME_TCP)
        return "tunnel";
    if (sight->is_upgrade)
        return "upgrade";
    if (sight->is_whole)
        return "whole";
    return buf_len(&sight->body) ? "partial" : "absent";
}

json_t *sight_describe(const struct sight *sight, const struct approval_question *question)
{
    const struct inflight *inflight = question->inflight;
    const struct request *request = &inflight->request;
    json_t *rules = mem_check(json_array());
    json_t *overrides = mem_check(json_array());

    for (struct span grounds = span_of(question->grounds); grounds.len;)
        json_array_append_new(rules, wording_json(span_take_until(&grounds, '\n')));
    for (size_t i = 0; i < request->override_count; i++)
        json_array_append_new(overrides, wording_json(request->overrides[i]));

    return mem_check(json_pack(
        "{s:s, s:o, s:o, s:o, s:b, s:o, s:o, s:o, s:b, s:s}", "request_id", inflight->request_id,
        "method", wording_json(request->target.method), "overrides", overrides, "url",
        describe_url(sight, &request->target), "url_is_cut", sight->is_query_cut, "credentials",
        wording_credentials(inflight), "rules", rules, "body", wording_json(buf_span(&sight->body)),
        "body_is_text", wording_is_text(buf_span(&sight->body)), "body_state",
        body_state(sight, &request->target)));
}
