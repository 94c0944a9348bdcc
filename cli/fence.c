/* postern fence: in a pod's init container, closes the network to all but the gateway's user. */
#include "cli/cmdline/command.h"
#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/backends/users/firewall.h"
#include "sandbox/backends/users/identity.h"

#define ENTER_NAME "postern-enter"
#define ENTER_MAX (64 * MIB)
#define ENTER_MODE 0555
#define EXEMPT_MAX 64

struct exempt_users {
    uid_t items[EXEMPT_MAX];
    size_t count;
};

static bool read_users(struct exempt_users *users, const struct arguments *arguments,
                       struct error *err)
{
    for (const char *given; (given = arguments_value_at(arguments, "exempt", users->count));) {
        uint64_t user;
        if (!span_to_number(span_of(given), FIREWALL_EXEMPT_MAX, &user))
            return FAIL(err, "--exempt \"%s\" is not a user's number, such as %d", given,
                        USER_BROKER);
        if (users->count == EXEMPT_MAX)
            return FAIL(err, "--exempt is given more than %d times; name fewer users", EXEMPT_MAX);
        users->items[users->count++] = (uid_t)user;
    }
    return users->count ||
           FAIL(err, "name the gateway's user, such as with --exempt %d", USER_BROKER);
}

/* On a node's own network, the rules would cut off the node. */
static bool check_network(struct error *err)
{
    AUTO_FREE char *evidence = firewall_find_host_evidence();
    return !evidence ||
           FAIL(err, "this network is not a pod's own (%s); turn hostNetwork off", evidence);
}

static bool set_rules(struct exempt_users *exempt, struct error *err)
{
    AUTO_BUF struct buf script = {0};
    firewall_write_fence(&script, exempt->items, exempt->count);
    return firewall_load(buf_text(&script), err) ||
           FAIL_WITHIN(err, "the fence needs root with NET_ADMIN");
}

static bool copy_enter(const char *dir, struct error *err)
{
    AUTO_FREE char *from = spawn_locate(ENTER_NAME, err);
    AUTO_FREE char *to = mem_format("%s/" ENTER_NAME, dir);
    AUTO_BUF struct buf program = {0};

    if (!from)
        return FAIL(err, "--copy-enter finds no " ENTER_NAME "; use Postern's image, which has it");
    return file_read(from, ENTER_MAX, &program, err) &&
           file_replace_unsynced(to, buf_span(&program), ENTER_MODE, err);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    const char *dir = arguments_value(arguments, "copy-enter");
    struct exempt_users exempt = {0};

    if (!read_users(&exempt, arguments, err))
        return STATUS_USAGE;
    bool is_done = check_network(err) && set_rules(&exempt, err) && (!dir || copy_enter(dir, err));
    return is_done ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_fence = {
    .name = "fence",
    .summary = "Leave a pod's network to the gateway's user alone",
    .details = "For an init container, as root with NET_ADMIN. From then on, every other user\n"
               "reaches nothing but Unix sockets and those users' own TCP servers on loopback.",
    .flags =
        (const struct flag[]){
            {"exempt", "UID", "A user that keeps the network: the gateway's", .repeats = true},
            {"copy-enter", "DIR",
             "Copy " ENTER_NAME ", which runs in any image, to this directory"},
            {0},
        },
    .run = run,
};
