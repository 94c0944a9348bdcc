#include "broker/secrets/history.h"

#include "common/secret.h"

/* A quarter of the room may fill at once, and then half of it in each HELD_AGE_LEAST. */
#define FILLING_TIME (2 * HELD_AGE_LEAST)
#define BURST_TIME (FILLING_TIME / 4)

static struct held_value present(const struct held_secret *held)
{
    return (struct held_value){held->text, held->number, held->hosts, held->came_at};
}

static void send_conceal(const struct held_scrubber *scrubber, struct held_value value)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(span_of(value.text));
    struct message_scrub scrub = {value.number, secret, span_of(value.hosts)};
    if (value.number)
        proxy_link_send(scrubber->proxy, &(struct message){MESSAGE_SCRUB_ADD, .scrub = scrub});
}

static void send_forget(const struct held_scrubber *scrubber, uint64_t number)
{
    if (number)
        proxy_link_send(scrubber->proxy,
                        &(struct message){MESSAGE_SCRUB_REMOVE, .scrub = {number}});
}

static void discard(const struct held_scrubber *scrubber, struct held_value value)
{
    send_forget(scrubber, value.number);
    secure_free(value.text);
    mem_free(value.hosts);
}

static size_t size_of(const char *text)
{
    return text ? MAX(strlen(text), HELD_SIZE_LEAST) : 0;
}

static bool may_drop(struct held_value value, struct held_leases leases, int64_t now)
{
    REQUIRE(now - value.replaced_at >= HELD_AGE_LEAST && now >= value.valid_until);
    for (size_t i = 0; i < leases.count; i++)
        REQUIRE(leases.times[i] < value.came_at || leases.times[i] > value.replaced_at);
    return true;
}

bool held_make_room(const struct held_scrubber *scrubber, struct held_secret *held,
                    const char *text, struct held_leases leases, int64_t now, struct error *err)
{
    if (!text || span_equal(span_of(text), span_of(held->text)))
        return true;
    if (held->number && held->paid_until - now > BURST_TIME)
        return FAIL(err, "it changes too often for every value to be scrubbed, so the present one "
                         "serves a little longer; give its source a longer `cache` or lifetime");

    size_t size = size_of(text) + (held->number ? size_of(held->text) : 0);
    size_t kept = 0;
    for (size_t i = 0; i < held->earlier_count; i++)
        size += size_of(held->earlier[i].text);
    for (size_t i = 0; i < held->earlier_count; i++) {
        struct held_value value = held->earlier[i];
        if (size > HELD_SIZE_MAX && may_drop(value, leases, now)) {
            size -= size_of(value.text);
            discard(scrubber, value);
        } else {
            held->earlier[kept++] = value;
        }
    }
    held->earlier_count = kept;
    return size <= HELD_SIZE_MAX || !kept ||
           FAIL(err, "no new value is taken, since too many earlier ones must still be scrubbed; "
                     "end the sessions that have used it");
}

bool held_has_spare_room(const struct held_secret *held, struct held_leases leases, int64_t now)
{
    size_t size = size_of(held->text);
    for (size_t i = 0; i < held->earlier_count; i++)
        size += may_drop(held->earlier[i], leases, now) ? 0 : size_of(held->earlier[i].text);
    return size <= HELD_SIZE_MAX / 4;
}

void held_replace(struct held_secret *held, char *text)
{
    if (span_equal(span_of(text), span_of(held->text))) {
        secure_free(text);
        return;
    }
    int64_t now = clock_steady();
    if (held->hosts) {
        *APPEND(held->earlier, held->earlier_count) = (struct held_value){
            held->text, held->number, TAKE(held->hosts), held->came_at, now, held->valid_until};
        held->paid_until = MAX(held->paid_until, now) +
                           FILLING_TIME * (int64_t)size_of(held->text) / (int64_t)HELD_SIZE_MAX;
    } else {
        secure_free(held->text);
    }
    held->text = text;
    held->came_at = now;
    held->valid_until = 0;
    held->number = 0;
}

/* Each has a space on both sides, so that a list is found only whole in a longer one. */
static void list_hosts(struct buf *out, const struct credential *credential, const struct via *via)
{
    buf_add_byte(out, ' ');
    if (credential && strcmp(credential->name, VIA_CREDENTIAL) == 0) {
        host_format_authority(out, &via->host, 0);
        buf_add_byte(out, ' ');
    }
    for (size_t i = 0; credential && i < credential->hosts.items[VERDICT_ALLOW].count; i++) {
        host_pattern_format(out, &credential->hosts.items[VERDICT_ALLOW].rules[i]->host, 0);
        buf_add_byte(out, ' ');
    }
}

void held_conceal(struct held_scrubber *scrubber, struct held_secret *held,
                  const struct credential *credential, const struct via *via)
{
    for (size_t i = 0; !held->number && i < held->earlier_count; i++) {
        if (held->earlier[i].number)
            continue;
        held->earlier[i].number = ++scrubber->last_number;
        send_conceal(scrubber, held->earlier[i]);
    }
    if (!held->text || (held->number && held->hosts_are_current))
        return;
    AUTO_BUF struct buf hosts = {0};
    list_hosts(&hosts, credential, via);
    held->hosts_are_current = true;
    bool is_listed = held->hosts && strstr(held->hosts, buf_text(&hosts));
    if (held->number && is_listed)
        return;

    if (!is_listed) {
        buf_add(&hosts, span_of(held->hosts));
        mem_free(held->hosts);
        held->hosts =
            buf_len(&hosts) > HELD_HOSTS_MAX ? mem_strdup(" * ") : span_dup(buf_span(&hosts));
    }
    held->number = held->number ?: ++scrubber->last_number;
    send_conceal(scrubber, present(held));
}

void held_forget(struct held_scrubber *scrubber, struct held_secret *held)
{
    int64_t now = clock_steady();
    size_t kept = 0;

    send_forget(scrubber, held->number);
    for (size_t i = 0; i < held->earlier_count; i++) {
        struct held_value value = held->earlier[i];
        send_forget(scrubber, value.number);
        value.number = 0;
        if (now < value.valid_until)
            held->earlier[kept++] = value;
        else
            discard(scrubber, value);
    }
    if (now >= held->valid_until)
        mem_free(TAKE(held->hosts));
    held->earlier_count = kept;
    held->number = 0;
    held->paid_until = 0;
}

void held_announce(const struct held_scrubber *scrubber, const struct held_secret *held)
{
    send_conceal(scrubber, present(held));
    for (size_t i = 0; i < held->earlier_count; i++)
        send_conceal(scrubber, held->earlier[i]);
}

void held_free(struct held_secret *held)
{
    secure_free(held->text);
    mem_free(held->hosts);
    for (size_t i = 0; i < held->earlier_count; i++) {
        secure_free(held->earlier[i].text);
        mem_free(held->earlier[i].hosts);
    }
    mem_free(held->earlier);
}
