/*
 * The system's settings for looking up names. Their files are replaced while Postern runs, by a
 * VPN, DHCP or an editor. A Landlock rule holds an inode, not a name, so the proxy could follow
 * that only with a right to all of /etc and /run. The broker opens them for it instead (P5).
 */
#pragma once

#include "common/file.h"

/* Tells one version of those files from another. */
struct dns_stamp {
    struct file_stamp hosts, resolv_conf, nsswitch;
};

struct dns_stamp dns_stamp_now(void);
bool dns_stamp_equal(const struct dns_stamp *a, const struct dns_stamp *b);

struct dns_settings {
    struct buf servers, order;
    bool rotates;
    int hosts; /* open for reading; an empty file if there is no /etc/hosts */
};

/* Free the settings either way. */
MUST_USE bool dns_read_settings(struct dns_settings *settings, struct error *err);
void dns_free_settings(struct dns_settings *settings);
