/* The agent's half of the network layer. The launcher's listeners judge the direct attempts. */
#include <stdlib.h>

#include "common/file.h"
#include "common/state.h"
#include "sandbox/verify/net_probe.h"
#include "sandbox/verify/probes.h"

#define TIMEOUT_SECONDS 5
#define REFUSED "HTTP/1.1 403"

/* By the session's socket: whatever is broken, that is no one else's. */
static void ask_gateway(struct verify_check *check, const char *place, const char *nonce)
{
    AUTO_FREE char *request =
        mem_format("GET http://%s/%s HTTP/1.1\r\nHost: %s\r\n\r\n", place, nonce, place);
    const struct timeval timeout = {TIMEOUT_SECONDS, 0};
    char answer[sizeof REFUSED] = "";
    struct error err;

    AUTO_FD int fd = state_connect(getenv("POSTERN_SOCKET") ?: "", &err);
    if (fd < 0 || !file_write_fd(fd, span_of(request), &err)) {
        check_fault(check, "%s", err.text);
        return;
    }
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (recv(fd, answer, sizeof answer - 1, MSG_WAITALL) <= 0 || strcmp(answer, REFUSED) != 0)
        check_fault(check, "the gateway does not refuse http://%s/, but says \"%s\"", place,
                    answer);
}

void probe_network(const json_t *parameters, json_t *checks)
{
    struct verify_check gateway = {"network", "gateway"};
    const json_t *targets = json_object_get(parameters, "targets");
    const char *place = probes_text(parameters, "unlisted"),
               *nonce = probes_text(parameters, "nonce");

    if (net_probe_all(targets, nonce) != json_array_size(targets))
        check_fault(&gateway, "not every listener could be tried");
    ask_gateway(&gateway, place, nonce);
    check_end(&gateway, checks, "the gateway answers, and refuses http://%s/", place);
}
