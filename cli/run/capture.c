#include "cli/run/capture.h"

#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "common/file.h"
#include "common/json.h"
#include "sandbox/control/stage.h"

#define LISTENERS_MAX 900
/* Names take turns at these addresses (see find_capture), as far as so many listeners suffice. */
#define SHARED_ADDRESSES 8
#define SHARED_LISTENERS_MAX 128
#define PORT_DNS 53
#define PORT_HTTP 80
#define PORT_HTTPS 443

static const struct address loopback = {AF_INET, {127, 0, 0, 1}};
static const struct address loopback_ipv6 = {AF_INET6, {[15] = 1}};

static size_t count_listeners_at(const struct plan *plan, const struct address *address)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->listener_count; i++)
        count += address_equal(&plan->listeners[i].address, address);
    return count;
}

static struct address find_free_address(const struct plan *plan)
{
    struct address address = plan_capture_address(0);
    for (size_t number = 1; count_listeners_at(plan, &address); number++)
        address = plan_capture_address(number);
    return address;
}

/* A tunnel's bytes do not name its host, so the host needs an address of its own. */
static struct address tunnel_address(const struct plan *plan, const char *host)
{
    for (size_t i = 0; i < plan->listener_count; i++) {
        if (strcmp(plan->listeners[i].host, host) == 0)
            return plan->listeners[i].address;
    }
    return find_free_address(plan);
}

static bool is_on_loopback(const struct rule *rule)
{
    return host_is_localhost(&rule->host.base) || host_is_loopback_name(&rule->host.base);
}

static bool has_ipv6(void)
{
    AUTO_FD int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0;
}

static void add_rule(struct plan *plan, const struct rule *rule)
{
    const struct host *named = rule->host.reach == HOST_EXACT ? &rule->host.base : NULL;
    const char *host = named && rule->scheme == SCHEME_TCP ? named->name : "";
    struct address address = plan_capture_address(0);

    if (is_on_loopback(rule)) {
        host = ""; /* the broker names it, by the rules that the session has then */
        address = loopback;
        if (has_ipv6())
            plan_listen(plan, LISTENER_CAPTURE, &loopback_ipv6, rule->port, host);
    } else if (named && named->is_address) {
        address = named->address;
    } else if (host[0]) {
        address = tunnel_address(plan, host);
    }
    plan_listen(plan, LISTENER_CAPTURE, &address, rule->port, host);
}

/* A name may lead to any address of the sandbox's DNS, so each has all the ports of the first. */
static void copy_ports(struct plan *plan)
{
    const struct address first = plan_capture_address(0);
    const size_t count = plan->listener_count;

    for (size_t at = 0; at < count; at++) {
        const struct plan_listener other = plan->listeners[at];
        const char *host = plan_listener_has_name(&other) ? other.host : "";
        for (size_t i = 0; i < count && plan->listener_count <= LISTENERS_MAX &&
                           plan_is_capture_address(&other.address);
             i++) {
            if (address_equal(&plan->listeners[i].address, &first))
                plan_listen(plan, LISTENER_CAPTURE, &other.address, plan->listeners[i].port, host);
        }
    }
}

static void add_rules(struct plan *plan, const struct rule_set *rules)
{
    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        const struct rule_list *list = &rules->items[verdict];
        for (size_t i = 0; i < list->count && plan->listener_count <= LISTENERS_MAX; i++)
            add_rule(plan, list->rules[i]);
    }
}

static bool check_count(const struct plan *plan, struct error *err)
{
    return plan->listener_count <= LISTENERS_MAX ||
           FAIL(err,
                "the rules need over %d listeners; name fewer ports, addresses or tcp:// hosts",
                LISTENERS_MAX);
}

bool capture_plan(struct plan *plan, const struct rule_set *rules, struct error *err)
{
    const struct address first = plan_capture_address(0);

    plan_listen(plan, LISTENER_PROXY, &loopback, CAPTURE_PROXY_PORT, "");
    plan_listen(plan, LISTENER_CAPTURE, &first, PORT_HTTPS, LISTENER_ANY_NAME);
    plan_listen(plan, LISTENER_CAPTURE, &first, PORT_HTTP, "");
    add_rules(plan, rules);

    size_t shared =
        plan->has_own_users
            ? 1
            : MIN(SHARED_ADDRESSES, SHARED_LISTENERS_MAX / count_listeners_at(plan, &first));
    for (size_t i = 1; i < shared; i++) {
        const struct address next = find_free_address(plan);
        plan_listen(plan, LISTENER_CAPTURE, &next, PORT_HTTPS, LISTENER_ANY_NAME);
    }
    copy_ports(plan);
    /* Last, so that no name is answered before the listener that it leads to is known. */
    plan_listen(plan, LISTENER_DNS, &loopback, PORT_DNS, "");
    return check_count(plan, err);
}

/* The running sandbox. */

#define PASS_IF(value) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), BPF_STMT(BPF_RET | BPF_K, 0)
#define LOAD_TCP(size, offset) BPF_STMT(BPF_LD | (size) | BPF_ABS, sizeof(struct iphdr) + (offset))

/* RFC 9293 3.10.7.1: a closed port answers a SYN with RST and ACK, and the sequence number 0. */
static bool pass_only_resets(int fd, const struct publish *publish)
{
    static const struct sock_filter resets[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        PASS_IF(IPVERSION << 4 | sizeof(struct iphdr) / 4),
        LOAD_TCP(BPF_B, offsetof(struct tcphdr, th_flags)),
        PASS_IF(TH_RST | TH_ACK),
        LOAD_TCP(BPF_W, offsetof(struct tcphdr, th_seq)),
        PASS_IF(0),
        LOAD_TCP(BPF_H, offsetof(struct tcphdr, th_sport)),
    };
    struct sock_filter code[COUNT_OF(resets) + 2 * PUBLISH_PORTS_MAX + 1],
        *end = mempcpy(code, resets, sizeof resets);

    /* The host's listener on a published port is ours, and no server that the agent has missed. */
    for (size_t i = 0; publish_host_port(publish, i); i++) {
        *end++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                                              publish_host_port(publish, i), 0, 1);
        *end++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
    }
    *end++ =
        (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, sizeof(struct iphdr) + sizeof(struct tcphdr));
    const struct sock_fprog program = {(unsigned short)(end - code), code};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0;
}

void capture_watch_resets(const struct capture *capture)
{
    struct error ignored;
    AUTO_FD int fd = stage_socket(capture->sockets, AF_INET, SOCK_RAW, IPPROTO_TCP, &ignored);
    if (fd >= 0 && pass_only_resets(fd, capture->publish))
        supervisor_adopt(capture->supervisor, fd, LISTENER_RESETS, "");
}

static bool open_listener(const struct capture *capture, const struct plan_listener *listener,
                          struct error *err)
{
    if (capture->sockets < 0)
        return FAIL(err, "the users back end cannot capture port %u once it runs", listener->port);
    TRY(publish_check_listener(capture->publish, listener, err));
    AUTO_FD int fd = stage_listen(capture->sockets, listener, err);
    TRY(fd >= 0);
    supervisor_adopt(capture->supervisor, fd, listener->kind, listener->host);
    return true;
}

void capture_follow(const struct capture *capture, const json_t *rules)
{
    struct plan *plan = capture->plan;
    AUTO(rule_set_free) struct rule_set set = {0};
    struct error err, failure = {""};
    size_t kept = plan->listener_count;

    for (size_t i = 0; i < json_array_size(rules); i++)
        (void)!rule_set_add(&set, VERDICT_ALLOW,
                            span_of(json_string_value(json_array_get(rules, i))), &err);
    const struct rule_list *list = &set.items[VERDICT_ALLOW];
    for (size_t i = 0; i < list->count; i++) {
        if (is_on_loopback(list->rules[i]) && list->rules[i]->port == CAPTURE_PROXY_PORT)
            error_format(&failure, "port %d in the sandbox is the gateway's own",
                         CAPTURE_PROXY_PORT);
    }
    add_rules(plan, &set);
    copy_ports(plan);

    /* One that cannot be opened leaves the plan, so that the next change tries it again. */
    bool fits = check_count(plan, &failure);
    for (size_t i = kept; i < plan->listener_count; i++) {
        if (fits && open_listener(capture, &plan->listeners[i], &failure))
            plan->listeners[kept++] = plan->listeners[i];
        else
            mem_free(plan->listeners[i].host);
    }
    plan->listener_count = kept;
    supervisor_send(capture->supervisor, MESSAGE_CAPTURED,
                    json_pack("{s:o*}", "capture_error",
                              failure.text[0] ? json_escaped(span_of(failure.text)) : NULL));
}
