/* The back end for a developer's machine: bubblewrap, behind the stage in enter_stage.c. */
#include <sys/socket.h>

#include "common/file.h"
#include "sandbox/backends/backend.h"
#include "sandbox/backends/bwrap/bwrap_options.h"
#include "sandbox/backends/bwrap/cgroup.h"
#include "sandbox/backends/bwrap/enter_stage.h"
#include "sandbox/backends/bwrap/resource_limits.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"
#include "sandbox/plan/trusted.h"
#include "sandbox/workspace/overlay_setup.h"

static bool start_stage(const struct plan *plan, const struct limit_method *how,
                        struct launch *launch, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    AUTO_STRLIST struct strlist environment = {0};

    TRY(!how->by_manager || limits_add_manager(plan, how, &words, &environment, err));
    return stage_start_within(STAGE_ENTER, &words, environment.items, launch, err) &&
           cgroup_join(&launch->cgroups, launch->pid, err);
}

/* Fails with the stage's own error message, if it sent one. */
static bool fail_with_stage_error(int channel, struct error *err)
{
    shutdown(channel, SHUT_WR);
    for (struct sandbox_msg msg; sandbox_msg_receive(channel, &msg);) {
        file_close(&msg.fd);
        if (msg.kind == SANDBOX_MSG_FAILED)
            *err = msg.error;
    }
    return false;
}

static bool bind_listener(const struct plan_listener *listener, struct launch *launch,
                          struct error *err)
{
    struct sandbox_msg msg = {SANDBOX_MSG_BIND, listener->kind == LISTENER_DNS, listener->port,
                              listener->address};
    if (!sandbox_msg_send(launch->channel, &msg, err))
        return fail_with_stage_error(launch->channel, err);
    TRY(sandbox_msg_expect(launch->channel, SANDBOX_MSG_BOUND, &msg, err));
    launch->on_listener(launch->context, listener, msg.fd);
    return true;
}

static bool send_overlays(const struct plan *plan, int channel, struct error *err)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        AUTO_STRLIST struct strlist words = {0};
        if (plan->mounts[i].kind != MOUNT_COPY)
            continue;
        overlay_describe(plan, &plan->mounts[i], &words);
        TRY(sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_OVERLAY}, &words, err));
    }
    return true;
}

static bool send_setup(const struct plan *plan, const struct limit_method *how, const char *bwrap,
                       int channel, struct error *err)
{
    AUTO_STRLIST struct strlist options = {0};
    AUTO_STRLIST struct strlist texts = {0};
    AUTO_STRLIST struct strlist command = {0};
    AUTO_FREE char *options_fd = mem_format("%d", ARGUMENTS_FD);

    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        const struct sandbox_msg limit = {SANDBOX_MSG_LIMIT, control, how->by_cgroup[control]};
        TRY(!limit.number || sandbox_msg_send(channel, &limit, err));
    }
    TRY(send_overlays(plan, channel, err));
    arguments_for_bwrap(plan, &options, &texts);
    TRY(sandbox_msg_send_list(
        channel, (struct sandbox_msg){SANDBOX_MSG_KEEP, .number = ARGUMENTS_FD}, &options, err));
    for (size_t i = 0; i < texts.count; i++) {
        AUTO_FD int text = file_in_memory(span_of(texts.items[i]), err);
        const struct sandbox_msg keep = {SANDBOX_MSG_KEEP, .number = ARGUMENTS_TEXTS_FD + i,
                                         .fd = text};
        TRY(text >= 0 && sandbox_msg_send(channel, &keep, err));
    }
    STRLIST_ADD(&command, bwrap, "--args", options_fd);
    STRLIST_ADD(&command, PLAN_PROGRAM, STAGE_INIT);
    TRY(sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_ENTER}, &command, err));
    return !how->pids_by_rlimit ||
           sandbox_msg_send(
               channel, &(struct sandbox_msg){SANDBOX_MSG_LIMIT, CONTROL_PIDS, plan->pids}, err);
}

static bool start(const struct plan *plan, struct launch *launch, struct error *err)
{
    struct limit_method how = {0};
    AUTO_FREE char *bwrap = trusted_find_program(plan, "bwrap");
    if (!bwrap)
        return FAIL(
            err,
            "bwrap is not on PATH, in a directory that is root's and that no agent could write; "
            "install bubblewrap 0.8 or later, such as with `sudo apt install bubblewrap`");

    TRY(limits_prepare(plan, launch, &how, err) && start_stage(plan, &how, launch, err));
    for (size_t i = 0; i < plan->listener_count; i++)
        TRY(bind_listener(&plan->listeners[i], launch, err));
    return send_setup(plan, &how, bwrap, launch->channel, err) ||
           fail_with_stage_error(launch->channel, err);
}

static const char *advise(const char *complaint)
{
    if (strstr(complaint, "Unknown option"))
        return "install bubblewrap 0.8 or later";
    if (strstr(complaint, "mount proc") || strstr(complaint, "max_user_namespaces"))
        return "a container hides parts of /proc, so no new one can be mounted; run Postern "
               "outside it, or start it with --security-opt systempaths=unconfined (Docker) or "
               "unmask=ALL (podman)";
    if (strstr(complaint, "namespace") || strstr(complaint, "uid map"))
        return enter_advice();
    if (strstr(complaint, "Failed to connect to"))
        return "the limits need systemd's user manager; log in with a full session, or drop them";
    return NULL;
}

const struct backend backend_bwrap = {"bwrap", start, advise, .view = view_build};
