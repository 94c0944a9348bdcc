#include "cli/run/record.h"

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"

static json_t *describe(const struct plan *plan, const char *workspace, unsigned controls)
{
    json_t *described = mem_check(json_pack("{ss}", "workspace", workspace));
    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        uint64_t limit = control == CONTROL_MEMORY ? plan->memory
                         : control == CONTROL_PIDS ? plan->pids
                                                   : 0;
        if (controls & CONTROL_BIT(control))
            json_object_set_new(described, control_names[control],
                                limit ? json_integer((json_int_t)limit) : json_true());
    }
    return described;
}

static bool post(const struct instance *instance, const char *path, const json_t *body,
                 struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    const struct client_request request = {"POST", path, body};
    return admin_call(&(struct admin_client){instance->state}, instance->id, &request, &answer,
                      err) == STATUS_GOOD;
}

bool record_sandbox(const struct instance *instance, const struct backend *backend,
                    const struct plan *plan, const char *workspace, unsigned applied,
                    struct error *err)
{
    AUTO_JSON json_t *body = mem_check(json_pack("{sssoso}", "backend", backend->name, "requested",
                                                 describe(plan, workspace, plan_controls(plan)),
                                                 "applied", describe(plan, workspace, applied)));
    return post(instance, "/v1/sandbox", body, err) ||
           FAIL_WITHIN(err, "cannot record the sandbox in the audit log");
}

bool record_verify(const struct instance *instance, const json_t *report, struct error *err)
{
    return post(instance, "/v1/verify", report, err) ||
           FAIL_WITHIN(err, "cannot record the result in the audit log");
}
