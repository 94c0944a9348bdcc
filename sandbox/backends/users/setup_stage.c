#include "sandbox/backends/users/setup_stage.h"

#include <sys/prctl.h>

#include "common/file.h"
#include "sandbox/backends/loopback.h"
#include "sandbox/backends/users/access_checks.h"
#include "sandbox/backends/users/firewall.h"
#include "sandbox/backends/users/identity.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/init.h"

/* The words are the rules, and then each address for loopback. */
static bool set_network(const struct strlist *words, struct error *err)
{
    if (!loopback_raise())
        return FAIL_ERRNO(err, "cannot bring the loopback device up");
    TRY(words->count && firewall_load(words->items[0], err));
    for (size_t i = 1; i < words->count; i++) {
        struct address address;
        if (!address_parse(&address, span_of(words->items[i])) || !loopback_add(&address))
            return FAIL_ERRNO(err, "cannot give the loopback device %s", words->items[i]);
    }
    return true;
}

static bool receive(enum sandbox_msg_kind kind, struct strlist *words, struct error *err)
{
    struct sandbox_msg msg;
    TRY(sandbox_msg_receive(CHANNEL_FD, &msg));
    AUTO_FD int packed = msg.fd;
    return msg.kind == kind
               ? strlist_unpack(words, packed, err)
               : FAIL(err, "internal error: the first stage got a message of kind %d", msg.kind);
}

static bool set_up(struct error *err)
{
    AUTO_STRLIST struct strlist network = {0};
    AUTO_STRLIST struct strlist access_checks = {0};

    TRY(receive(SANDBOX_MSG_NETWORK, &network, err) &&
        receive(SANDBOX_MSG_ACCESS_CHECKS, &access_checks, err));
    TRY(set_network(&network, err) && identity_become(IDENTITY(USER_AGENT), err));
    TRY(firewall_try(err) && access_checks_run(&access_checks, err));
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return FAIL_ERRNO(err, "cannot adopt the command's orphans");
    return SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_SETUP_DONE);
}

bool setup_main(struct error *err)
{
    return set_up(err) &&
           init_serve(CONTROL_BIT(CONTROL_NETWORK) | CONTROL_BIT(CONTROL_USERS), err);
}
