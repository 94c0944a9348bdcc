#include "broker/authz/connect.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/param.h>

#include "broker/authz/judge.h"
#include "broker/authz/quota.h"

#define LISTENING_CACHE_MS 250

static bool refuse_port(const struct access_request *request, struct decision *decision)
{
    const struct target *target = &request->target;
    host_format_authority(&decision->hint, &target->host, target->port);
    decision_refuse(decision, REFUSAL_NOT_ALLOWED, "no rule of agent %s allows port %u of %s",
                    request->session->agent_name, target->port, target->host.name);
    return request->agent && decision_suggest(decision, request);
}

/* Clients hide the body of a failed CONNECT, so on the default ports a refusal waits for TLS. */
static bool check_port(const struct access_request *request, struct decision *decision)
{
    const struct target *target = &request->target;

    if (target->port == scheme_default_port(SCHEME_HTTPS) ||
        target->port == scheme_default_port(SCHEME_HTTP) ||
        strcmp(target->host.name, API_HOST) == 0)
        return true;
    const struct rule_set rules = request->agent ? request_rules(request) : (struct rule_set){0};
    if (rule_set_reaches(&rules, &target->host, target->port) ||
        rule_set_asks_unlisted(&rules, target))
        return true;

    return refuse_port(request, decision);
}

static bool has_tcp_rule(const struct access_request *request, struct match_budget *budget)
{
    struct target tunnel = request->target;
    tunnel.scheme = SCHEME_TCP;
    REQUIRE(request->agent);
    const struct rule_set rules = request_rules(request);
    return rule_set_find(&rules, VERDICT_ALLOW, &tunnel, budget) ||
           rule_set_find(&rules, VERDICT_ASK, &tunnel, budget);
}

/* P5: the CA's key stays here. The proxy gets one host's certificate for a key of its own. */
static bool sign_leaf(struct ca *ca, struct span key, const struct access_request *request,
                      struct buf *leaf, struct decision *decision)
{
    struct error err;
    REQUIRE(quota_admit_leaf(request->quota, request->time, decision));
    return ca_sign(ca, key, span_of(request->target.host.name), clock_wall(), leaf, &err) ||
           decision_refuse(decision, REFUSAL_UNAVAILABLE, "%s", err.text);
}

/* The kernel's table of sockets lists those that listen first. */
static void list_listening(const char *path, uint8_t *ports)
{
    FILE *table = fopen(path, "re");
    unsigned port, state;
    if (!table)
        return;
    /* NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers */
    while (fscanf(table, "%*[^\n] %*u: %*[0-9A-F]:%4x %*s %x", &port, &state) == 2 &&
           state == TCP_LISTEN)
        setbit(ports, port);
    fclose(table);
}

static bool machine_listens_on(uint16_t port)
{
    static uint8_t ports[(UINT16_MAX + 1) / NBBY];
    static int64_t good_until;

    if (clock_steady() >= good_until) {
        memset(ports, 0, sizeof ports);
        list_listening("/proc/net/tcp", ports);
        list_listening("/proc/net/tcp6", ports);
        good_until = clock_steady() + LISTENING_CACHE_MS;
    }
    return isset(ports, port);
}

/*
 * Records a connection that found no listener in the sandbox. On loopback that is usually the
 * agent waiting for its own server, so it counts only if the user has a server on that port.
 */
static void record_reset(struct authz *authz, const struct message_open *asked)
{
    struct access_request request = {.target = {SPAN("CONNECT"), SCHEME_TCP, .port = asked->port}};
    AUTO_DECISION struct decision decision = DECISION_INIT;
    struct error err;

    if (!request_set_host(&request, asked->host, &err) ||
        (host_is_localhost(&request.target.host) && !machine_listens_on(asked->port)) ||
        !authz_identify(authz, &asked->caller, &request, &decision))
        return;
    /* `unlisted: ask` cannot hold a connection that has failed already. */
    if (judge_rules(&request, &decision) && decision.is_unlisted) {
        decision.needs_approval = decision.is_unlisted = false;
        refuse_port(&request, &decision);
    }
    if (decision.refusal)
        authz_refuse(authz, asked->id, &request, &decision);
    quota_charge_budget(request.quota, &decision.budget);
}

/*
 * A client's name for loopback need not be the rule's, so a connection to a sandbox's loopback
 * counts under the name that its port's rules use: a tunnel's, or the only one for plain HTTP.
 */
static void choose_loopback_name(const struct rule_set *rules, uint16_t port,
                                 struct message_opened *opened)
{
    const struct rule_list *lists[] = {&rules->items[VERDICT_ALLOW], &rules->items[VERDICT_ASK],
                                       rules->granted};
    const char *name = NULL;

    for (size_t i = 0; i < COUNT_OF(lists) && lists[i] && !opened->opaque; i++) {
        AUTO_RULE_CURSOR struct rule_cursor cursor =
            rule_index_search_local(&lists[i]->index, NULL, NULL);
        for (const struct rule_entry *entry;
             !opened->opaque && (entry = rule_cursor_next(&cursor));) {
            const struct rule *rule = entry->rule;
            const struct host *host = &rule->host.base;
            if (rule->port != port || rule->host.reach != HOST_EXACT)
                continue;
            opened->opaque = rule->scheme == SCHEME_TCP &&
                             (host_is_loopback_name(host) || host_is_localhost(host));
            if (opened->opaque || (rule->scheme == SCHEME_HTTP && host_is_loopback_name(host)))
                name = opened->opaque || !name || strcmp(name, host->name) == 0 ? host->name : "";
        }
    }
    opened->loopback_name = span_of(name);
}

/* It allows nothing: the tunnel, or each request, is judged afterwards. */
static void answer_loopback(struct authz *authz, struct proxy_link *proxy,
                            const struct message_open *asked)
{
    struct access_request request = {.target = {SPAN("CONNECT"), SCHEME_TCP, .port = asked->port}};
    AUTO_DECISION struct decision decision = DECISION_INIT;
    struct error ignored;

    (void)!request_set_host(&request, SPAN("localhost"), &ignored);
    if (!authz_identify(authz, &asked->caller, &request, &decision)) {
        authz_refuse(authz, asked->id, &request, &decision);
        return;
    }
    struct message_opened opened = {asked->id, request.session->number};
    const struct rule_set rules = request.agent ? request_rules(&request) : (struct rule_set){0};
    choose_loopback_name(&rules, asked->port, &opened);
    proxy_link_send(proxy, &(struct message){MESSAGE_OPENED, .opened = opened});
}

static void answer_named(struct authz *authz, struct proxy_link *proxy, struct ca *ca,
                         const struct message_open *asked)
{
    struct access_request request = {
        .target = {SPAN("CONNECT"), SCHEME_HTTPS, .port = asked->port}};
    AUTO_DECISION struct decision decision = DECISION_INIT;
    AUTO_BUF struct buf leaf = {0};
    struct error err;

    bool has_host = request_set_host(&request, asked->host, &err);
    bool is_allowed =
        authz_identify(authz, &asked->caller, &request, &decision) &&
        (has_host || decision_refuse(&decision, REFUSAL_BAD_REQUEST, "%s", err.text)) &&
        check_port(&request, &decision);
    bool is_opaque = is_allowed && has_tcp_rule(&request, &decision.budget);
    if (is_allowed && asked->wants_leaf && !is_opaque)
        is_allowed = sign_leaf(ca, proxy_link_leaf_key(proxy), &request, &leaf, &decision);

    if (!is_allowed) {
        authz_refuse(authz, asked->id, &request, &decision);
        return;
    }
    struct message_opened opened = {asked->id, request.session->number, is_opaque, buf_span(&leaf)};
    proxy_link_send(proxy, &(struct message){MESSAGE_OPENED, .opened = opened});
}

void connect_answer(struct authz *authz, struct proxy_link *proxy, struct ca *ca,
                    const struct message_open *asked)
{
    if (asked->was_reset)
        record_reset(authz, asked);
    else if (asked->is_loopback)
        answer_loopback(authz, proxy, asked);
    else
        answer_named(authz, proxy, ca, asked);
}
