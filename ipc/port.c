#include "ipc/port.h"

#include <errno.h>

#include "common/file.h"

static bool parse(struct address *address, uint16_t *number, struct span text)
{
    const char *colon = memrchr(text.ptr, ':', text.len);
    REQUIRE(colon);
    struct span name = span_take(&text, (size_t)(colon - text.ptr));
    uint64_t value;
    REQUIRE(span_to_number(span_skip(text, 1), UINT16_MAX, &value));
    *number = (uint16_t)value;

    if (span_equal_nocase(name, SPAN("localhost")))
        name = SPAN("127.0.0.1");
    if (span_ends_with(name, SPAN("]")) && span_take_prefix(&name, SPAN("[")))
        return address_parse(address, span_head(name, name.len - 1));
    return !span_contains(name, ':') && address_parse(address, name);
}

static char *format(const struct address *address, uint16_t number)
{
    char text[ADDRESS_TEXT_SIZE];
    address_format(address, text);
    return mem_format(address->family == AF_INET6 ? "[%s]:%u" : "%s:%u", text, number);
}

static char *format_for_client(const struct address *address, uint16_t number)
{
    if (!address_equal(address, &(struct address){.family = address->family}))
        return format(address, number);
    return mem_format(address->family == AF_INET6 ? "[::1]:%u" : "127.0.0.1:%u", number);
}

bool port_open(struct port *port, const char *text, struct error *err)
{
    struct address address;
    uint16_t number;
    if (!parse(&address, &number, span_of(text))) {
        error_format(err, "cannot listen on \"%s\": write ADDRESS:PORT, such as 127.0.0.1:8790",
                     text);
        errno = EINVAL;
        return false;
    }

    struct sockaddr_storage storage;
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t size = address_to_socket(&address, number, &storage);
    AUTO_FD int fd = socket(address.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, name, size) < 0 || listen(fd, SOMAXCONN) < 0 || getsockname(fd, name, &size) < 0 ||
        !address_from_socket(&address, &number, name))
        return FAIL(err, "cannot listen on %s: %s; choose another with --listen", text,
                    strerror(errno));

    *port = (struct port){file_take(&fd), format(&address, number),
                          format_for_client(&address, number)};
    return true;
}

void port_close(struct port *port)
{
    file_close(&port->fd);
    mem_free(port->bound);
    mem_free(port->for_client);
    *port = PORT_NONE;
}
