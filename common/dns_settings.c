#include "common/dns_settings.h"

/* The successor of ares_get_servers_ports is not in Debian 12. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>

#define HOSTS "/etc/hosts"
#define DNS_PORT 53

struct dns_stamp dns_stamp_now(void)
{
    return (struct dns_stamp){file_stamp_of(HOSTS), file_stamp_of("/etc/resolv.conf"),
                              file_stamp_of("/etc/nsswitch.conf")};
}

bool dns_stamp_equal(const struct dns_stamp *a, const struct dns_stamp *b)
{
    return file_stamp_equal(&a->hosts, &b->hosts) &&
           file_stamp_equal(&a->resolv_conf, &b->resolv_conf) &&
           file_stamp_equal(&a->nsswitch, &b->nsswitch);
}

static int list_servers(ares_channel channel, struct buf *out)
{
    struct ares_addr_port_node *servers = NULL;
    int status = ares_get_servers_ports(channel, &servers);
    for (const struct ares_addr_port_node *each = servers; each; each = each->next) {
        char text[INET6_ADDRSTRLEN];
        inet_ntop(each->family, &each->addr, text, sizeof text);
        buf_printf(out, each->family == AF_INET6 ? "%s[%s]:%d" : "%s%s:%d", buf_len(out) ? "," : "",
                   text, each->udp_port ?: DNS_PORT);
    }
    ares_free_data(servers);
    return status;
}

static int read_options(ares_channel channel, struct dns_settings *settings)
{
    struct ares_options options = {0};
    int given = 0;
    int status = ares_save_options(channel, &options, &given);
    if (status == ARES_SUCCESS)
        buf_add_text(&settings->order, options.lookups);
    settings->rotates = given & ARES_OPT_ROTATE;
    ares_destroy_options(&options);
    return status;
}

bool dns_read_settings(struct dns_settings *settings, struct error *err)
{
    *settings = (struct dns_settings){.hosts = open(HOSTS, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    /* As for the C library, a file that may not be read lists no names. */
    if (settings->hosts < 0 && (errno == ENOENT || errno == EACCES))
        settings->hosts = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (settings->hosts < 0)
        return FAIL_ERRNO(err, "cannot open " HOSTS);

    ares_channel channel;
    int status = ares_init_options(&channel, NULL, 0);
    if (status == ARES_SUCCESS) {
        status = list_servers(channel, &settings->servers) ?: read_options(channel, settings);
        ares_destroy(channel);
    }
    return status == ARES_SUCCESS ||
           FAIL(err, "cannot read /etc/resolv.conf: %s", ares_strerror(status));
}

void dns_free_settings(struct dns_settings *settings)
{
    buf_free(&settings->servers);
    buf_free(&settings->order);
    file_close(&settings->hosts);
}
