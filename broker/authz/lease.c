#include "broker/authz/lease.h"

#include "broker/authz/inspection.h"

static bool goes_via(const struct access_request *request)
{
    const struct target *target = &request->target;
    return via_carries(&request->policy->network.via, &target->host) &&
           !policy_pin(request->policy, &target->host, target->port);
}

struct cached_secret *lease_via_secret(const struct runtime *runtime,
                                       const struct access_request *request)
{
    return request->policy->network.via.user && goes_via(request)
               ? secret_cache_via(runtime->secrets)
               : NULL;
}

static struct lease_route route_of(const struct access_request *request,
                                   struct match_budget *budget)
{
    const struct policy *policy = request->policy;
    const struct target *target = &request->target;
    const struct pin *pin = policy_pin(policy, &target->host, target->port);
    const struct rule_set rules = request_rules(request);
    struct lease_route route = {
        .dial_host = span_of(pin ? pin->host.name : NULL),
        .dial_port = pin && pin->port ? pin->port : target->port,
        .any_address =
            policy_allows_private_address(policy, request->agent, &rules, target, budget),
    };
    if (goes_via(request)) {
        route.dial_host = span_of(policy->network.via.host.name);
        route.via_port = policy->network.via.port;
    }
    return route;
}

/* The credential's type decides how its secret is applied. */
static bool add_auth(struct inflight *inflight, struct cached_secret *secret,
                     const struct auth_slot *slot, struct auth *auth, struct decision *decision)
{
    /* P1: the proxy is told to scrub a secret before it is given the secret to send. */
    scrubbed_hosts_add_secret(inflight->request.session->scrubbed, secret);
    uint64_t version = cached_secret_lease(secret, slot, auth);
    inflight->leased[inflight->leased_count++] = (struct leased_secret){secret, version};
    return auth->type != AUTH_NONE ||
           decision_refuse(decision, REFUSAL_UNAVAILABLE,
                           "the secret of credential %s has just changed; send the request again",
                           cached_secret_name(secret));
}

static bool add_uses(struct inflight *inflight, struct message_lease *lease,
                     struct decision *decision)
{
    const struct access_request *request = &inflight->request;
    for (size_t i = 0; i < request->use_count; i++) {
        const struct secret_use *use = &request->uses[i];
        struct auth *auth = &lease->auths[lease->auth_count++];
        *auth = (struct auth){0};
        /* P2: the auth names the very slot that was judged, and the proxy swaps nowhere else. */
        REQUIRE(add_auth(inflight, use->secret, use->token ? &use->slot : NULL, auth, decision));

        /* A placeholder outlives the request's own token, so it is better for a returned URL. */
        const char *placeholder = token_placeholder_text(request->session->tokens, use->secret);
        auth->url_token = placeholder ? span_of(placeholder) : use->slot.token;
        if (!auth->url_token.len)
            auth->scrub_id = 0;
    }
    return true;
}

/*
 * P1: has the proxy scrub every secret that the session is granted for this host, and says whether
 * the response is scrubbed. Postern cannot see inside a tunnel.
 */
static bool arrange_scrubbing(const struct access_request *request)
{
    struct scrubbed_hosts *scrubbed = request->session->scrubbed;
    if (request->target.scheme == SCHEME_TCP)
        return false;
    if (request->host_has_credential)
        scrubbed_hosts_add(scrubbed, request->policy, request->agent, &request->target.host);
    return request->host_has_credential || scrubbed_hosts_have(scrubbed, &request->target.host);
}

bool lease_send(const struct runtime *runtime, struct inflight *inflight, struct decision *decision)
{
    const struct access_request *request = &inflight->request;
    struct cached_secret *via_secret = lease_via_secret(runtime, request);
    struct auth auths[MESSAGE_AUTHS_MAX];
    AUTO(inspection_configs_free) struct inspection_configs configs = {0};
    AUTO(message_release) struct message message = {MESSAGE_LEASE};
    struct message_lease *lease = &message.lease;

    *lease = (struct message_lease){
        .id = inflight->id,
        .session = request->session->number,
        .request_id = span_of(inflight->request_id),
        .route = route_of(request, &decision->budget),
        .auths = auths,
        /* P1: a company's proxy answers plain HTTP itself, and could quote its password. */
        .scrub =
            arrange_scrubbing(request) || (via_secret && request->target.scheme == SCHEME_HTTP),
        /* A cookie is a credential that the policy does not know. */
        .drop_cookies = request->host_has_credential && !request->allows_foreign,
    };
    inspection_configure(inflight, &decision->budget, &configs, lease);
    REQUIRE(add_uses(inflight, lease, decision));
    REQUIRE(!via_secret || add_auth(inflight, via_secret, NULL, &lease->route.via_auth, decision));
    proxy_link_send(runtime->proxy, &message);
    return true;
}
