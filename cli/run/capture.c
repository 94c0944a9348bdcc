#include "cli/run/capture.h"

#define LISTENERS_MAX 900
#define PORT_DNS 53
#define PORT_HTTP 80
#define PORT_HTTPS 443

static const struct address loopback = {AF_INET, {127, 0, 0, 1}};

static struct address tunnel_address(struct strlist *tunnels, const char *host)
{
    size_t at = 0;
    while (at < tunnels->count && strcmp(tunnels->items[at], host) != 0)
        at++;
    if (at == tunnels->count)
        STRLIST_ADD(tunnels, host);
    return plan_capture_address(at + 1);
}

static void add_rule(struct plan *plan, const struct rule *rule, struct strlist *tunnels)
{
    const struct host *named = rule->host.reach == HOST_EXACT ? &rule->host.base : NULL;
    struct address address = plan_capture_address(0);
    const char *host = "";

    if (named && named->is_address) {
        address = named->address;
    } else if (named && strcmp(named->name, "localhost") == 0) {
        host = named->name;
        address = loopback;
    } else if (named && rule->scheme == SCHEME_TCP) {
        host = named->name;
        address = tunnel_address(tunnels, host);
    }
    plan_listen(plan, LISTENER_CAPTURE, &address, rule->port, host);
}

/* A tunnel's name leads to its own address for every other port too. */
static void add_other_ports(struct plan *plan, const struct strlist *tunnels)
{
    const struct address shared = plan_capture_address(0);
    for (size_t i = 0; i < plan->listener_count && plan->listener_count <= LISTENERS_MAX; i++) {
        for (size_t at = 0;
             at < tunnels->count && address_equal(&plan->listeners[i].address, &shared); at++) {
            const struct address own = plan_capture_address(at + 1);
            plan_listen(plan, LISTENER_CAPTURE, &own, plan->listeners[i].port, tunnels->items[at]);
        }
    }
}

bool capture_plan(struct plan *plan, const struct rule_set *rules, struct error *err)
{
    AUTO_STRLIST struct strlist tunnels = {0};
    const struct address shared = plan_capture_address(0);

    plan_listen(plan, LISTENER_PROXY, &loopback, CAPTURE_PROXY_PORT, "");
    plan_listen(plan, LISTENER_CAPTURE, &shared, PORT_HTTPS, "");
    plan_listen(plan, LISTENER_CAPTURE, &shared, PORT_HTTP, "");
    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        const struct rule_list *list = &rules->items[verdict];
        for (size_t i = 0; i < list->count && plan->listener_count <= LISTENERS_MAX; i++)
            add_rule(plan, list->rules[i], &tunnels);
    }
    add_other_ports(plan, &tunnels);
    /* Last, so that no name is answered before the listener that it leads to is known. */
    plan_listen(plan, LISTENER_DNS, &loopback, PORT_DNS, "");
    return plan->listener_count <= LISTENERS_MAX ||
           FAIL(err,
                "the rules need over %d listeners; name fewer ports, addresses or tcp:// hosts",
                LISTENERS_MAX);
}
