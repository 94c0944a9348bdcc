#include "broker/authz/opa_document.h"

#include "broker/authz/wording.h"
#include "broker/session/session.h"
#include "common/encode.h"
#include "common/json.h"
#include "policy/rules/segment.h"

#define REASON_MAX 512

static json_t *describe_method(struct span method)
{
    AUTO_FREE char *text = span_dup(method);
    for (char *c = text; *c; c++) {
        if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
    }
    return wording_json(span_of(text));
}

static json_t *describe_path(struct span path)
{
    AUTO_BUF struct buf plain = {0};
    percent_decode_unreserved(&plain, path);
    return wording_json(buf_span(&plain));
}

/* As the most lenient server would read the path. */
static json_t *describe_segments(struct span path)
{
    const unsigned reading =
        READ_ESCAPED_SLASH | READ_BACKSLASH | READ_LATE_PARAMS | READ_NO_EMPTY | READ_LOOSELY;
    json_t *segments = mem_check(json_array());

    for (struct span segment; segment_take(&path, reading, &segment);) {
        AUTO_BUF struct buf text = {0};
        while (segment.len)
            buf_add_byte(&text, ascii_lower((char)path_take_fully_decoded(&segment)));
        json_array_append_new(segments, wording_json(buf_span(&text)));
    }
    return segments;
}

void opa_add_input(struct buf *out, const struct inflight *inflight, struct span method)
{
    const struct session *session = inflight->request.session;
    const struct target *target = &inflight->request.target;

    json_auto_t *query = mem_check(
        json_pack("{s:{s:s, s:s?, s:s?, s:s, s:o, s:s, s:o, s:i, s:o, s:o, s:o}}", "input", "agent",
                  session->agent_name, "role", session->role_name, "principal", session->principal,
                  "session", session->id, "method", describe_method(method), "scheme",
                  scheme_name(target->scheme), "host", wording_json(span_of(target->host.name)),
                  "port", (int)target->port, "path", describe_path(target->path), "segments",
                  describe_segments(target->path), "credentials", wording_credentials(inflight)));
    json_add_line(out, query);
}

static enum opa_outcome fail(struct buf *reason, const char *why)
{
    buf_add_text(reason, why);
    return OPA_FAILURE;
}

enum opa_outcome opa_read_answer(const struct http_response *answer, struct buf *reason)
{
    if (answer->failure)
        return fail(reason, answer->failure->text);
    if (answer->status != 200) {
        buf_printf(reason, "it answered with status %u", answer->status);
        return OPA_FAILURE;
    }
    struct error err;
    json_auto_t *document = json_read(answer->body, &err);
    if (!document)
        return fail(reason, err.text);

    const json_t *result = json_object_get(document, "result");
    const json_t *allow = json_is_object(result) ? json_object_get(result, "allow") : result;
    if (!allow)
        return fail(reason, "the decision is undefined; check the path of opa.url, and give the "
                            "rule a default");
    if (!json_is_boolean(allow))
        return fail(reason, "the decision is neither true nor false");
    if (json_is_true(allow))
        return OPA_ALLOW;
    buf_add(reason, span_head(span_of(json_text(result, "reason")), REASON_MAX));
    return OPA_DENY;
}
