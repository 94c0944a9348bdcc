/* Hosts and the classes of addresses. Nothing here is dialled. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/host.h"

static struct address parsed(const char *text)
{
    struct address address;
    if (!address_parse(&address, span_of(text)))
        fail_msg("%s does not parse", text);
    return address;
}

static void addresses_have_their_classes(void **state)
{
    static const char *const cases[][2] = {
        {"loopback", "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: "
                     "2001:0:808:808::80ff:fffe 2001:0:7f00:1::f7f7:f7f7"},
        {"private", "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.1.1 fc00::1 fdff::1 "
                    "fec0::1 ::ffff:10.0.0.1 64:ff9b::c0a8:101 2002:ac10:1::5"},
        {"link-local", "169.254.0.1 fe80::1 febf::1"},
        {"shared", "100.64.0.0 100.127.255.255"},
        {"multicast", "224.0.0.1 239.255.255.255 ff02::1"},
        {"metadata", "169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 192.0.0.192 "
                     "fd00:ec2::254 ::ffff:168.63.129.16 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::"},
        {"reserved", "0.0.0.0 0.1.2.3 192.0.0.1 192.0.2.1 192.88.99.1 198.18.0.0 198.19.255.255 "
                     "198.51.100.1 203.0.113.1 240.0.0.1 255.255.255.255 :: ::127.0.0.1 100::1 "
                     "::ffff:0:7f00:1 64:ff9b:1::808:808 2001:2::1 2001:db8::1 3fff::1 4000::1"},
        {NULL, "8.8.8.8 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 "
               "128.0.0.0 168.63.129.17 172.15.255.255 172.32.0.0 198.17.255.255 198.20.0.0 "
               "223.255.255.255 2606:4700::1 2001:4860::1 ::ffff:8.8.8.8 64:ff9b::808:808 "
               "2002:808:808:: 2001:0:808:808::f7f7:f7f7"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (struct span list = span_of(cases[i][1]); list.len;) {
            AUTO_FREE char *text = span_dup(span_take_until(&list, ' '));
            struct address address = parsed(text);
            const char *found = address_restriction(&address, NULL, 0);
            if (cases[i][0] ? !found || !strstr(found, cases[i][0]) : found != NULL)
                fail_msg("%s is %s", text, found ? found : "public");
        }
    }
}

static void own_addresses_are_refused_in_every_dress(void **state)
{
    (void)state;
    struct address own[] = {parsed("8.8.4.4"), parsed("2606:4700::1")};
    const char *ours[] = {"8.8.4.4", "::ffff:8.8.4.4", "64:ff9b::808:404", "2606:4700::1"};
    for (size_t i = 0; i < COUNT_OF(ours); i++) {
        struct address address = parsed(ours[i]);
        assert_string_equal(address_restriction(&address, own, 2), "an address of this host");
    }
    struct address other = parsed("8.8.4.5");
    assert_null(address_restriction(&other, own, 2));
}

static void only_this_machine_is_loopback(void **state)
{
    (void)state;
    const char *texts[] = {"127.9.9.9", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "10.0.0.1"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct address address = parsed(texts[i]);
        assert_int_equal(address_is_loopback(&address), i < 3);

        struct sockaddr_storage storage;
        struct address back;
        uint16_t port;
        address_to_socket(&address, 8443, &storage);
        assert_true(address_from_socket(&back, &port, (struct sockaddr *)&storage));
        assert_true(address_equal(&address, &back) && port == 8443);
    }
}

static bool holds(const char *range, const char *text)
{
    struct cidr cidr;
    struct error err;
    struct address address = parsed(text);
    assert_true(cidr_parse(&cidr, span_of(range), &err));
    return cidr_contains(&cidr, &address);
}

static void ranges_hold_their_addresses(void **state)
{
    (void)state;
    assert_true(holds("10.0.0.0/9", "10.127.0.1") && holds("10.0.0.0/9", "::ffff:10.0.0.1"));
    assert_true(holds("10.0.0.1", "10.0.0.1") && holds("fd00::/8", "fdff::1"));
    assert_false(holds("10.0.0.0/9", "10.128.0.1") || holds("10.0.0.1", "10.0.0.2"));
    assert_false(holds("0.0.0.0/0", "::1"));

    const char *bad[] = {"", "10/8", "10.0.0.0/", "10.0.0.0/33", "::/129", "example.com/8"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct cidr cidr;
        struct error err;
        assert_false(cidr_parse(&cidr, span_of(bad[i]), &err));
    }
}

static void hosts_have_one_spelling(void **state)
{
    static const char *const cases[][2] = {
        {"API.Example.COM.", "api.example.com"}, {"a_b.example:0443", "a_b.example:443"},
        {"127.0.0.1.:80", "127.0.0.1:80"},       {"[2001:DB8:0::1]:1", "[2001:db8::1]:1"},
        {"1.2.3.4.example", "1.2.3.4.example"},  {"[::ffff:7f00:1]", "[::ffff:127.0.0.1]"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf text = {0};
        struct host host;
        struct error err;
        uint16_t port;
        assert_true(host_parse_authority(&host, &port, span_of(cases[i][0]), &err));
        host_format_authority(&text, &host, port);
        assert_string_equal(buf_text(&text), cases[i][1]);
    }
}

static void odd_hosts_are_refused(void **state)
{
    static const char *const cases[] = {
        "",
        ".",
        "a..b",
        ".a",
        "a.b..",
        "[example.com]",
        "[1.2.3.4]",
        "[::1",
        "[::1]x",
        "[::1]80",
        "::1",
        "[fe80::1%eth0]",
        "a%2eb",
        "user@a",
        "a b",
        "a\tb",
        "caf\u00e9.example",
        "a/b",
        "a\\b",
        "*.a",
        "0x7f.1",
        "0x7f000001",
        "2130706433",
        "127.1",
        "0177.0.0.1",
        "127.0.0.01",
        "1.2.3.256",
        "1.2.3.4.5",
        "a.0x",
        "a.1",
        "a:",
        "a:0",
        "a:65536",
        "a:-1",
        "a:8x",
        "a:1:2",
    };
    (void)state;
    struct host host;
    struct error err;
    uint16_t port;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (host_parse_authority(&host, &port, span_of(cases[i]), &err))
            fail_msg("%s is taken as %s", cases[i], host.name);
    }
    assert_false(host_parse(&host, SPAN("a.example\0.b.example"), &err));
    assert_false(host_parse(&host, SPAN("::1\0x"), &err));
}

static void lengths_have_their_limits(void **state)
{
    (void)state;
    char name[HOST_LENGTH_MAX + 1];
    struct host host;
    struct error err;
    memset(name, 'a', sizeof name);
    assert_true(host_parse(&host, span_make(name, 63), &err));
    assert_false(host_parse(&host, span_make(name, 64), &err));
    name[63] = name[127] = name[191] = '.';
    assert_true(host_parse(&host, span_make(name, HOST_LENGTH_MAX), &err));
    assert_false(host_parse(&host, span_make(name, HOST_LENGTH_MAX + 1), &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_have_their_classes),
        cmocka_unit_test(own_addresses_are_refused_in_every_dress),
        cmocka_unit_test(only_this_machine_is_loopback),
        cmocka_unit_test(ranges_hold_their_addresses),
        cmocka_unit_test(hosts_have_one_spelling),
        cmocka_unit_test(odd_hosts_are_refused),
        cmocka_unit_test(lengths_have_their_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
