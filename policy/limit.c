#include "policy/limit.h"

#define SECOND UINT64_C(1000)
#define MINUTE (60 * SECOND)
#define DAY (1440 * MINUTE)
#define GIB (UINT64_C(1024) * MIB)
#define TIB (1024 * GIB)

static const struct limit_info table[LIMIT_COUNT] = {
    /* A request's or response's first line and headers. */
    [LIMIT_HEAD_SIZE] = {"head_size", UNIT_BYTES, KIB, 128 * KIB, MIB},
    /* Open connections, and live minted tokens, of one session. */
    [LIMIT_CONNECTIONS] = {"connections", UNIT_NUMBER, 1, 16384, 1000000},
    [LIMIT_TOKENS] = {"tokens", UNIT_NUMBER, 1, 100000, 10000000},
    /* Requests at once on one HTTP/2 connection. */
    [LIMIT_STREAMS] = {"streams", UNIT_NUMBER, 1, 256, 4096},
    /* Live sessions of one instance. */
    [LIMIT_SESSIONS] = {"sessions", UNIT_NUMBER, 1, 10000, 1000000},
    /* Requests, CONNECTs and calls to the API of one session, each second. */
    [LIMIT_RATE] = {"rate", UNIT_NUMBER, 1, 50000, 10000000},
    /* The audit log that one session may cause, each hour. */
    [LIMIT_AUDIT_BYTES] = {"audit_bytes", UNIT_BYTES, 64 * KIB, GIB, TIB},
    /* The memory that the proxy holds for one session's traffic, and for all sessions'. */
    [LIMIT_MEMORY] = {"memory", UNIT_BYTES, MIB, 512 * MIB, TIB},
    [LIMIT_TOTAL_MEMORY] = {"total_memory", UNIT_BYTES, 2 * MIB, 2 * GIB, TIB},
    /* For a client to finish a handshake or a request head that it has begun. */
    [LIMIT_HEAD_TIMEOUT] = {"head_timeout", UNIT_MILLISECONDS, SECOND, MINUTE, DAY},
    /* For a connection with no request on it. */
    [LIMIT_IDLE_TIMEOUT] = {"idle_timeout", UNIT_MILLISECONDS, SECOND, 5 * MINUTE, DAY},
    /* To resolve, connect and shake hands. */
    [LIMIT_CONNECT_TIMEOUT] = {"connect_timeout", UNIT_MILLISECONDS, SECOND, 30 * SECOND, DAY},
    /* For a response head, from the last byte of the request that was sent. */
    [LIMIT_RESPONSE_TIMEOUT] = {"response_timeout", UNIT_MILLISECONDS, SECOND, 10 * MINUTE, DAY},
    /* For the next byte either way, once a response has begun. */
    [LIMIT_STALL_TIMEOUT] = {"stall_timeout", UNIT_MILLISECONDS, SECOND, 60 * MINUTE, 7 * DAY},
    /* For the operator to answer an `ask`. */
    [LIMIT_APPROVAL_TIMEOUT] = {"approval_timeout", UNIT_MILLISECONDS, 1, 2 * MINUTE, DAY},
    /* For open requests to finish, after SIGTERM. */
    [LIMIT_DRAIN_TIMEOUT] = {"drain_timeout", UNIT_MILLISECONDS, 1, 25 * SECOND, DAY},
};

const struct limit_info *limit_info(enum limit limit)
{
    return &table[limit];
}

struct limits limit_defaults(void)
{
    struct limits limits;
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        limits.items[i] = table[i].default_value;
    return limits;
}
