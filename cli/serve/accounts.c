#include "cli/serve/accounts.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/mem.h"
#include "sandbox/backends/users/proxy_spawner.h"

/* A container may have no entry for a number. It then stands for the group as well. */
static bool look_up(const char *name, struct identity *who, char **home)
{
    uint64_t number = 0;
    bool is_number = span_to_number(span_of(name), INT32_MAX, &number);
    const struct passwd *entry = is_number ? getpwuid((uid_t)number) : getpwnam(name);

    *who = entry ? (struct identity){entry->pw_uid, entry->pw_gid} : IDENTITY((uid_t)number);
    if (home)
        *home = mem_strdup(entry ? entry->pw_dir : "/nonexistent");
    return entry || is_number;
}

static bool read_flag(const struct arguments *arguments, const char *flag, struct identity *who,
                      char **home, struct error *err)
{
    const char *name = arguments_value(arguments, flag);
    if (!name)
        return true;
    if (!look_up(name, who, home))
        return FAIL(err, "--%s: there is no user \"%s\"; make it, or give a number", flag, name);
    return (who->user && who->group) ||
           FAIL(err, "--%s: \"%s\" is root or has root's group; name an ordinary user", flag, name);
}

bool accounts_find(struct serve_accounts *accounts, const struct arguments *arguments,
                   struct error *err)
{
    TRY(read_flag(arguments, "broker-user", &accounts->broker, &accounts->home, err));
    TRY(read_flag(arguments, "proxy-user", &accounts->proxy, NULL, err));
    if (!accounts->proxy.user)
        return true;

    uid_t broker = accounts->broker.user ?: geteuid();
    if (!broker)
        return FAIL(err, "--proxy-user alone would leave the broker as root; add --broker-user");
    return broker != accounts->proxy.user ||
           FAIL(err, "--proxy-user names the broker's user; give the proxy one of its own");
}

bool accounts_assume(struct serve_accounts *accounts, struct error *err)
{
    if (accounts->proxy.user && !proxy_spawner_open(accounts->proxy, &accounts->proxy_spawner, err))
        return FAIL_WITHIN(err, "--proxy-user");
    if (!accounts->broker.user && accounts->proxy.user)
        return identity_renounce(err);
    /* The systemd unit grants the capabilities for --proxy-user, even if a drop-in leaves the flag
     * out. */
    if (!accounts->broker.user)
        return geteuid() == 0 || identity_keep_user(err);

    /* The default state directory and policy file are under HOME. */
    if (setenv("HOME", accounts->home, true) < 0)
        return FAIL_ERRNO(err, "cannot set HOME");
    return identity_become(accounts->broker, err) || FAIL_WITHIN(err, "--broker-user");
}

void accounts_free(struct serve_accounts *accounts)
{
    if (accounts->proxy_spawner)
        close(accounts->proxy_spawner);
    mem_free(accounts->home);
}
