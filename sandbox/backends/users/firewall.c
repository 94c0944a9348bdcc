#include "sandbox/backends/users/firewall.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <net/if.h>
#include <nftables/libnftables.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/backends/users/identity.h"

/* Only this back end needs the library, so the others run on a machine without it. */
#define LIBRARY "libnftables.so.1"
#define LOAD(library, function) ((typeof(function) *)dlsym(library, #function))
#define TABLE "inet postern"
/* The kernel has this setting in the machine's first network namespace alone. */
#define FIRST_NAMESPACE_SETTING "/proc/sys/net/core/netdev_max_backlog"
#define ENGINE_BRIDGES "@(docker|podman|cni|cni-podman|virbr|lxcbr|lxdbr)+([0-9])"

/* Protocols are numbers, because an image may lack /etc/protocols. */
static const char table[] =
    "define agent_zone = 10003\n"
    "define to_listener = 0x706f7301\n"
    "define to_own = 0x706f7302\n"
    "define to_other = 0x706f7303\n"
    "add table " TABLE "\n"
    "delete table " TABLE "\n"
    "table " TABLE " {\n"
    "  set listeners_ip { type ipv4_addr . inet_proto . inet_service; }\n"
    "  set listeners_ip6 { type ipv6_addr . inet_proto . inet_service; }\n"
    "  chain separate {\n"
    "    type filter hook output priority -300\n"
    /* IP_FREEBIND lets it claim another's address, to which a reply would carry its data. */
    "    meta skuid $agent fib saddr type != local drop\n"
    /* Else a query of the proxy's from a port that the agent has just used would reach our DNS. */
    "    meta skuid $agent udp dport 53 ct original zone set $agent_zone\n"
    "  }\n"
    "  chain captured {\n"
    "  }\n"
    /* Ahead of an engine's own translation, such as Docker's for 127.0.0.11. */
    "  chain capture {\n"
    "    type nat hook output priority -190\n"
    "    meta skuid $agent goto captured\n"
    "  }\n"
    "  chain refuse {\n"
    "    ct state invalid drop\n"
    "    meta l4proto 6 reject with tcp reset\n"
    "    reject\n"
    "  }\n"
    /* Only the reply shows who owns the server, so the SYN may carry no data (Fast Open). */
    "  chain own {\n"
    "    ct mark $to_other goto refuse\n"
    "    tcp option 34 exists goto refuse\n"
    "    tcp option 254 exists goto refuse\n"
    "    ct mark set $to_own accept\n"
    "  }\n"
    /* Another user's server never sees a connection. The agent's next SYN is refused. */
    "  chain answer {\n"
    "    meta skuid $agent accept\n"
    "    tcp flags & syn == syn ct mark set $to_other drop\n"
    "    accept\n"
    "  }\n"
    "  chain agent {\n"
    "    ip daddr . meta l4proto . th dport @listeners_ip ct mark set $to_listener accept\n"
    "    ip6 daddr . meta l4proto . th dport @listeners_ip6 ct mark set $to_listener accept\n"
    "    meta l4proto 6 ct direction original ip daddr 127.0.0.0/8 goto own\n"
    "    meta l4proto 6 ct direction original ip6 daddr ::1 goto own\n"
    "    goto refuse\n"
    "  }\n"
    /* It sees addresses after all translation. */
    "  chain leaving {\n"
    "    type filter hook output priority 200; policy drop\n"
    "    ct mark { $to_own, $to_other } ct direction reply goto answer\n"
    "    meta skuid $agent goto agent\n"
    "    meta skuid != $agent accept\n"
    /* Other packets have no owner. The agent can cause some, as with SMC or SYN cookies. */
    "    tcp flags & syn == syn drop\n"
    "    meta l4proto { 1, 6, 58 } accept\n"
    "  }\n"
    "  chain listener {\n"
    "    ct mark $to_listener accept\n"
    "    goto refuse\n"
    "  }\n"
    "  chain arriving {\n"
    "    type filter hook input priority 200\n"
    "    ip daddr . meta l4proto . th dport @listeners_ip goto listener\n"
    "    ip6 daddr . meta l4proto . th dport @listeners_ip6 goto listener\n"
    "  }\n"
    "}\n";

static void add_listener(struct buf *script, const struct bound_listener *bound)
{
    const struct plan_listener *listener = bound->listener;
    bool is_ipv4 = bound->address.family == AF_INET;
    const char *family = is_ipv4 ? "ip" : "ip6";
    char wanted[ADDRESS_TEXT_SIZE], bound_text[ADDRESS_TEXT_SIZE];

    address_format(&listener->address, wanted);
    address_format(&bound->address, bound_text);
    buf_printf(script, "add element " TABLE " listeners_%s { %s . %d . %u }\n", family, bound_text,
               listener->kind == LISTENER_DNS ? IPPROTO_UDP : IPPROTO_TCP, bound->port);
    if (listener->kind == LISTENER_DNS)
        buf_printf(script,
                   "add rule " TABLE " captured meta nfproto %s udp dport %u redirect to :%u\n",
                   is_ipv4 ? "ipv4" : "ipv6", listener->port, bound->port);
    if (listener->kind != LISTENER_CAPTURE)
        return;

    buf_printf(script, "insert rule " TABLE " captured %s daddr %s tcp dport %u ", family, wanted,
               listener->port);
    buf_printf(script, is_ipv4 ? "dnat ip to %s:%u\n" : "dnat ip6 to [%s]:%u\n", bound_text,
               bound->port);
    /* A name in /etc/hosts is never asked of our DNS, so any name's listener takes any address. */
    if (plan_is_capture_address(&listener->address) && !plan_listener_has_name(listener))
        buf_printf(script,
                   "add rule " TABLE " captured ip daddr != 127.0.0.0/8 tcp dport %u "
                   "dnat ip to %s:%u\n",
                   listener->port, bound_text, bound->port);
}

void firewall_write(struct buf *script, const struct bound_listener *listeners, size_t count)
{
    buf_printf(script, "define agent = %d\n%s", USER_AGENT, table);
    for (size_t i = 0; i < count; i++)
        add_listener(script, &listeners[i]);
}

static int compare_users(const void *a, const void *b)
{
    uid_t left = *(const uid_t *)a, right = *(const uid_t *)b;
    return (left > right) - (left < right);
}

void firewall_write_fence(struct buf *script, uid_t *exempt, size_t count)
{
    uid_t next = 0;
    qsort(exempt, count, sizeof *exempt, compare_users);

    buf_add_text(script, "define agent = { ");
    for (size_t i = 0; i < count; next = exempt[i++] + 1) {
        if (exempt[i] > next)
            buf_printf(script, "%u-%u, ", next, exempt[i] - 1);
    }
    buf_printf(script, "%u-%u }\n%s", next, FIREWALL_EXEMPT_MAX + 1, table);
}

static bool submit(const char *script, bool is_dry, struct error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(err, "cannot load " LIBRARY ": %s; install libnftables1", dlerror());

    __auto_type open_context = LOAD(library, nft_ctx_new);
    __auto_type keep_errors = LOAD(library, nft_ctx_buffer_error);
    __auto_type run = LOAD(library, nft_run_cmd_from_buffer);
    __auto_type errors = LOAD(library, nft_ctx_get_error_buffer);
    __auto_type set_dry = LOAD(library, nft_ctx_set_dry_run);
    __auto_type close_context = LOAD(library, nft_ctx_free);
    if (!open_context || !keep_errors || !run || !errors || !set_dry || !close_context)
        return FAIL(err, LIBRARY " lacks a function; install nftables 1.0 or later");

    struct nft_ctx *context = mem_check(open_context(NFT_CTX_DEFAULT));
    set_dry(context, is_dry);
    bool is_loaded = keep_errors(context) == 0 && run(context, script) == 0;
    if (!is_loaded) {
        struct span message = span_of(errors(context));
        message = span_take_until(&message, '\n');
        error_format(err,
                     "cannot set the network rules (%.*s); the kernel needs nftables with "
                     "connection tracking, NAT, reject and fib (nft_fib_inet), and the container "
                     "a network of its own",
                     SPAN_ARGS(message));
    }
    close_context(context);
    return is_loaded;
}

bool firewall_load(const char *script, struct error *err)
{
    return submit(script, false, err);
}

bool firewall_dry_run(struct error *err)
{
    AUTO_BUF struct buf script = {0};
    firewall_write(&script, NULL, 0);
    return submit(buf_text(&script), true, err);
}

bool firewall_try(struct error *err)
{
    struct sockaddr_in own = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof own;
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&own, size) < 0 ||
        getsockname(fd, (struct sockaddr *)&own, &size) < 0)
        return FAIL_ERRNO(err, "cannot try the network rules");
    return (sendto(fd, "", 1, 0, (struct sockaddr *)&own, size) < 0 && errno == EPERM) ||
           FAIL(err,
                "the network rules do not block the agent's user; give the container a network "
                "namespace that belongs to its own user namespace");
}

char *firewall_find_host_evidence(void)
{
    if (access(FIRST_NAMESPACE_SETTING, F_OK) == 0)
        return mem_strdup("it is the machine's own");

    char *sign = NULL;
    struct if_nameindex *devices = if_nameindex();
    for (const struct if_nameindex *each = devices; each && each->if_name && !sign; each++) {
        if (fnmatch(ENGINE_BRIDGES, each->if_name, FNM_EXTMATCH) == 0)
            sign = mem_format("it has the bridge %s", each->if_name);
    }
    if (devices)
        if_freenameindex(devices);
    return sign;
}
