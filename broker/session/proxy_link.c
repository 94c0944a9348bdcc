#include "broker/session/proxy_link.h"

#include "common/dns_settings.h"
#include "common/log.h"

#define LEAF_KEY_MAX KIB

struct proxy_link {
    struct channel *channel; /* NULL between proxies */
    uint64_t generation;
    bool is_ready;
    struct buf leaf_key;

    struct dns_stamp dns; /* of the settings that the proxy has, if `has_dns` */
    bool has_dns, has_logged_dns_failure;
};

struct proxy_link *proxy_link_new(void)
{
    return NEW(struct proxy_link);
}

void proxy_link_free(struct proxy_link *link)
{
    proxy_link_replace(link, NULL);
    mem_free(link);
}

void proxy_link_replace(struct proxy_link *link, struct channel *channel)
{
    channel_free(link->channel);
    buf_free(&link->leaf_key);
    *link = (struct proxy_link){channel, link->generation + 1};
}

bool proxy_link_is_connected(const struct proxy_link *link)
{
    return link->channel != NULL;
}

uint64_t proxy_link_generation(const struct proxy_link *link)
{
    return link->generation;
}

bool proxy_link_accept_hello(struct proxy_link *link, const struct message_hello *hello,
                             struct error *err)
{
    if (link->is_ready)
        return FAIL(err, "it said HELLO twice");
    if (hello->leaf_key.len > LEAF_KEY_MAX)
        return FAIL(err, "its key is too long");
    buf_add(&link->leaf_key, hello->leaf_key);
    link->is_ready = true;
    return true;
}

bool proxy_link_is_ready(const struct proxy_link *link)
{
    return link->is_ready;
}

struct span proxy_link_leaf_key(const struct proxy_link *link)
{
    return buf_span(&link->leaf_key);
}

void proxy_link_send(struct proxy_link *link, const struct message *message)
{
    if (link->is_ready)
        channel_send(link->channel, message);
}

void proxy_link_flush(struct proxy_link *link)
{
    if (link->channel)
        channel_flush(link->channel);
}

void proxy_link_listen(struct proxy_link *link, int fd, struct message_listen listen)
{
    if (fd < 0)
        return;
    proxy_link_send(link, &(struct message){MESSAGE_LISTEN, fd, .listen = listen});
    /* A queued LISTEN holds a descriptor, and a new proxy is sent those of every session. */
    proxy_link_flush(link);
}

void proxy_link_update_dns(struct proxy_link *link)
{
    struct dns_stamp now = dns_stamp_now();
    if (link->has_dns && dns_stamp_equal(&now, &link->dns))
        return;

    AUTO(dns_free_settings) struct dns_settings settings;
    struct error err;
    if (!dns_read_settings(&settings, &err)) {
        if (!link->has_logged_dns_failure)
            log_line("%s; changes to the system's DNS settings wait until it can be read",
                     err.text);
        link->has_logged_dns_failure = true;
        return;
    }
    const struct message_dns dns = {buf_span(&settings.servers), buf_span(&settings.order),
                                    settings.rotates};
    proxy_link_send(link, &(struct message){MESSAGE_DNS, settings.hosts, .dns = dns});
    link->dns = now;
    link->has_dns = true;
    link->has_logged_dns_failure = false;
}
