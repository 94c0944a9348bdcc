/* `opa:`, the server that has a say on each request. */
#include "common/quantity.h"
#include "policy/file/sections.h"
#include "policy/url.h"

#define DEFAULT_TIMEOUT 5000
/* That of config/opa/postern.rego. */
#define DEFAULT_DECISION "/v1/data/postern/decision"

static bool read_url(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    struct opa_settings *opa = into;
    struct url endpoint;

    TRY(url_parse(&endpoint, node->text, err));
    if (endpoint.rest.len > 1) {
        opa->url = span_dup(node->text);
        return true;
    }
    struct span server = span_head(node->text, node->text.len - endpoint.rest.len);
    opa->url = mem_format("%.*s" DEFAULT_DECISION, SPAN_ARGS(server));
    return true;
}

static bool read_timeout(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)reader;
    struct opa_settings *opa = into;
    TRY(quantity_parse_duration(node->text, &opa->timeout, err));
    return (opa->timeout > 0 && opa->timeout <= OPA_TIMEOUT_MAX) ||
           FAIL(err, "the timeout is out of range; choose a value from 1ms to 1m");
}

bool section_opa(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into, (void)err;
    static const struct key keys[] = {
        {"url", read_url, SHAPE_TEXT, "http://127.0.0.1:8181" DEFAULT_DECISION,
         .is_required = true},
        {"timeout", read_timeout, SHAPE_TEXT, "5s"},
        {0},
    };
    reader->policy->opa.timeout = DEFAULT_TIMEOUT;
    reader_keys(reader, node, keys, &reader->policy->opa);
    return true;
}
