/*
 * Hosts, addresses, paths, quantities and rules. What is parsed and written out parses to the same,
 * the indexed verdict is that of a plain walk over every rule, and what one rule is said to cover
 * or to be apart from, it is.
 *
 * Input: a line "METHOD SCHEME AUTHORITY PATH", then a rule on each line. A rule after '!' denies
 * and one after '?' asks.
 */
#include <arpa/inet.h>

#include "common/quantity.h"
#include "policy/rules/rule_set.h"
#include "policy/url.h"
#include "tests/fuzz/fuzz.h"

#define RULES_MAX 24

struct listed {
    const struct rule *rule;
    enum verdict verdict;
};

struct rules {
    struct rule_set set;
    struct listed all[RULES_MAX];
    size_t count;
};

static struct error err;

static void check_host(struct span text)
{
    struct host host, again;
    uint16_t port, port_again;
    if (!host_parse_authority(&host, &port, text, &err) &&
        (port = 0, !host_parse(&host, text, &err)))
        return;
    AUTO_BUF struct buf out = {0};
    host_format_authority(&out, &host, port);
    CHECK(host_parse_authority(&again, &port_again, buf_span(&out), &err));
    CHECK_SAME(span_of(host.name), span_of(again.name));
    CHECK(port == port_again && host.is_address == again.is_address);

    /* The C library takes many more spellings of an address, and none may pass for a name. */
    struct in_addr unused;
    CHECK(host.is_address || !inet_aton(host.name, &unused));
    struct address embedded;
    if (host.is_address && address_embedded(&embedded, &host.address))
        CHECK(!address_restriction(&embedded, NULL, 0) ||
              address_restriction(&host.address, NULL, 0));
    if (host.is_address && address_is_loopback(&host.address))
        CHECK(address_restriction(&host.address, NULL, 0));
}

static void check_quantities(struct span text)
{
    AUTO_BUF struct buf out = {0};
    int64_t time, time_again;
    uint64_t size, size_again;
    if (quantity_parse_duration(text, &time, &err)) {
        quantity_format_duration(&out, time);
        CHECK(quantity_parse_duration(buf_span(&out), &time_again, &err) && time == time_again);
    }
    buf_clear(&out);
    if (quantity_parse_size(text, &size, &err)) {
        quantity_format_size(&out, size);
        CHECK(quantity_parse_size(buf_span(&out), &size_again, &err) && size == size_again);
    }
}

static void check_word(struct span text)
{
    struct cidr cidr;
    struct url url;
    check_host(text);
    check_quantities(text);
    CHECK(!cidr_parse(&cidr, text, &err) || cidr_contains(&cidr, &cidr.base));
    CHECK(!url_parse(&url, text, &err) || url.port);
}

static void add_rule(struct rules *rules, struct span line)
{
    enum verdict verdict = span_take_prefix(&line, SPAN("!"))   ? VERDICT_DENY
                           : span_take_prefix(&line, SPAN("?")) ? VERDICT_ASK
                                                                : VERDICT_ALLOW;
    AUTO_EXACT struct span text = exact_copy(line);
    const struct rule *rule = rule_set_add(&rules->set, verdict, text, &err);
    if (!rule) {
        check_word(text);
        return;
    }
    rules->all[rules->count++] = (struct listed){rule, verdict};
    AUTO_RULE struct rule *again = rule_parse(span_of(rule->text), &err);
    CHECK(again);
    CHECK_SAME(span_of(rule->text), span_of(again->text));
    CHECK(rule->scheme == again->scheme && rule->port == again->port);
    CHECK(rule->names_scheme == again->names_scheme && rule->names_port == again->names_port);
}

static bool names_host(const struct host_pattern *pattern, const struct host *host)
{
    struct span name = span_of(host->name);
    struct span base = span_of(pattern->base.name);
    if (pattern->reach != HOST_BELOW)
        return pattern->reach == HOST_ANY || span_equal(name, base);
    return !host->is_address && name.len > base.len && span_ends_with(name, base) &&
           name.ptr[name.len - base.len - 1] == '.';
}

static bool matches(const struct rule *rule, const struct target *target,
                    enum strictness strictness)
{
    struct path path = path_parse(target->path);
    struct host inner = {.is_address = true};
    bool has_inner = strictness == MATCH_LOOSE && target->host.is_address &&
                     address_embedded(&inner.address, &target->host.address);
    if (has_inner)
        address_format(&inner.address, inner.name);
    return (names_host(&rule->host, &target->host) ||
            (has_inner && names_host(&rule->host, &inner))) &&
           rule_matches(rule, target, target->method, &path, strictness, UNLIMITED_BUDGET);
}

static enum verdict judge_plainly(const struct rules *rules, const struct target *target)
{
    bool strictly[VERDICT_COUNT] = {0};
    bool loosely[VERDICT_COUNT] = {0};
    for (const struct listed *at = rules->all; at < rules->all + rules->count; at++) {
        bool is_strict = matches(at->rule, target, MATCH_STRICT);
        bool is_loose = matches(at->rule, target, MATCH_LOOSE);
        CHECK(is_loose || !is_strict);
        strictly[at->verdict] |= is_strict;
        loosely[at->verdict] |= is_loose;
    }
    if (method_is_refused(target->method) || loosely[VERDICT_DENY])
        return VERDICT_DENY;
    if (strictly[VERDICT_ASK] || (loosely[VERDICT_ASK] && strictly[VERDICT_ALLOW]))
        return VERDICT_ASK;
    return strictly[VERDICT_ALLOW] ? VERDICT_ALLOW : VERDICT_NOT_ALLOWED;
}

/* A token's scope must be covered by its credential's hosts, so a wrong yes here widens a token. */
static void check_relations(const struct rules *rules, const struct target *target)
{
    const struct rule *first = NULL;
    for (const struct listed *at = rules->all; at < rules->all + rules->count; at++) {
        if (!matches(at->rule, target, MATCH_STRICT))
            continue;
        first = first ?: at->rule;
        CHECK(rule_overlaps(first, at->rule));
        if (rule_set_covers(&rules->set, at->rule, UNLIMITED_BUDGET))
            CHECK(rule_set_find(&rules->set, VERDICT_ALLOW, target, UNLIMITED_BUDGET));
        if (at->verdict != VERDICT_DENY)
            CHECK(rule_set_reaches(&rules->set, &target->host, target->port));
    }
}

static void check_hint(const struct target *target)
{
    AUTO_BUF struct buf hint = {0};
    AUTO_RULE_SET struct rule_set set = {0};
    rule_hint(&hint, target, NULL, 0);
    if (method_is_refused(target->method))
        return;
    CHECK(rule_set_add(&set, VERDICT_ALLOW, buf_span(&hint), &err));
    CHECK(verdict_allows(&set, &(struct rule_query){target}, UNLIMITED_BUDGET));
}

void fuzz(struct span input)
{
    struct span line = span_take_until(&input, '\n');
    AUTO_EXACT struct span method = exact_copy(span_take_until(&line, ' '));
    AUTO_EXACT struct span scheme = exact_copy(span_take_until(&line, ' '));
    AUTO_EXACT struct span authority = exact_copy(span_take_until(&line, ' '));
    AUTO_EXACT struct span path = exact_copy(line);
    check_word(authority);

    struct rules rules = {0};
    while (input.len && rules.count < RULES_MAX)
        add_rule(&rules, span_take_until(&input, '\n'));

    struct target target = {.method = method, .path = path};
    if (scheme_parse(&target.scheme, scheme) &&
        host_parse_authority(&target.host, &target.port, authority, &err)) {
        target.port = target.port ?: scheme_default_port(target.scheme);
        const struct rule_set *chain = &rules.set;
        if (target_check(&target, &err)) {
            CHECK(
                verdict_judge(&chain, 1, &(struct rule_query){&target}, UNLIMITED_BUDGET).verdict ==
                judge_plainly(&rules, &target));
            check_relations(&rules, &target);
            check_hint(&target);
        }
    }
    rule_set_free(&rules.set);
}
