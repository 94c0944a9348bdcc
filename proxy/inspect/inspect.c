#include "proxy/inspect/inspect.h"

extern const struct inspector mcp_inspector, git_inspector, scan_inspector;

/* They run in the order of their ids, so the scanner reads the body as the others have left it. */
static const struct inspector *const inspectors[INSPECTOR_COUNT] = {
    [INSPECTOR_MCP] = &mcp_inspector,
    [INSPECTOR_GIT] = &git_inspector,
    [INSPECTOR_SCAN] = &scan_inspector,
};

struct filter *inspect_request(struct filter *below, struct inspection *inspection,
                               const struct inspect_config *configs)
{
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        if (configs[id].is_on)
            below = inspectors[id]->request(below, inspection, configs[id].terms);
    }
    return below;
}

static enum response_access access_of(size_t id, const struct head *request,
                                      const struct inspect_config *configs)
{
    if (!configs[id].is_on || !inspectors[id]->response)
        return RESPONSE_IGNORED;
    return inspectors[id]->response_access(request, configs[id].terms);
}

struct filter *inspect_response(struct filter *below, struct inspection *inspection,
                                const struct inspect_config *configs)
{
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        if (access_of(id, inspection->request->head, configs) != RESPONSE_IGNORED)
            below = inspectors[id]->response(below, inspection, configs[id].terms);
    }
    return below;
}

enum response_access inspect_response_access(const struct head *request,
                                             const struct inspect_config *configs)
{
    enum response_access most = RESPONSE_IGNORED;
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        enum response_access access = access_of(id, request, configs);
        most = MAX(most, access);
    }
    return most;
}
