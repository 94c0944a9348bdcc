/*
 * Every message between the three processes. One table in message.c says who may send each type to
 * whom. The broker treats the proxy's messages as an attacker's, and checks every field again (P5).
 * The spans, lists and secrets of a received message live until its handler returns.
 *
 * The proxy gives each OPEN, AUTHORIZE, INSPECT and CALL an `id` that it never uses twice, and the
 * answer has the same id. A session is a number that the broker assigns, and is never 0.
 */
#pragma once

#include "common/buf.h"
#include "common/descriptors.h"
#include "common/error.h"
#include "ipc/auth.h"
#include "ipc/refusal.h"
#include "policy/limit.h"

#define MESSAGE_MAX (4 * MIB)
#define MESSAGE_SLOTS_MAX 4096
#define MESSAGE_AUTHS_MAX 8
#define MESSAGE_OVERRIDES_MAX 8
#define MESSAGE_PREVIEW_MAX (2 * KIB)
#define MESSAGE_CALL_BODY_MAX (256 * KIB)
/* Of one INSPECT: its items, all their texts together, and the reason in each result. */
#define MESSAGE_ITEMS_MAX 10000
#define MESSAGE_ITEMS_SIZE_MAX (3 * MIB)
#define MESSAGE_REASON_MAX 400

/* A secret that is sent or scrubbed is this long, and holds no control character. */
#define SECRET_LENGTH_MIN 4
#define SECRET_LENGTH_MAX (16 * KIB)

/* The name at which an agent reaches its API through the proxy. */
#define API_HOST "postern.internal"

enum process {
    PROCESS_SUPERVISOR,
    PROCESS_BROKER,
    PROCESS_PROXY,
};

/* The client that a request comes from. */
struct caller {
    uint64_t session;     /* 0 on the shared port, where the password identifies the session */
    struct span password; /* "user:password" from Proxy-Authorization, decoded */
    struct span peer;     /* the client's address as text */
};

/* Each inspector has a filter in the proxy that finds items, and a judge of them in the broker. */
enum inspector_id {
    INSPECTOR_MCP,
    INSPECTOR_GIT,
    INSPECTOR_SCAN,
    INSPECTOR_COUNT,
};

struct inspect_config {
    bool is_on;
    struct span terms; /* the filter's settings, in the inspector's own format */
};

/* A tool call, a git ref or a scan finding. Each inspector defines the meaning of the fields. */
struct inspect_item {
    uint8_t kind;
    struct span name, detail;
};

struct inspect_result {
    uint8_t refusal; /* enum refusal */
    struct span reason;
};

/* On a LISTENER_BARRIER socket. The proxy sends a ticket, and the launcher sends it back. */
struct barrier_packet {
    uint64_t ticket, may_pass;
};

/* The proxy is confined and ready. It is the first message, and comes once. */
struct message_hello {
    struct span leaf_key; /* the public key for all leaves, as DER SubjectPublicKeyInfo */
    struct span controls; /* the confinement that was applied, for the audit log */
};

/* Sent before any LISTEN, and again at each reload. */
struct message_configure {
    struct span resolver; /* ADDRESS:PORT, or empty for the system's */
    struct span trust;    /* PEM certificates to trust beside the system's roots */
    struct span roots;    /* the system's roots as PEM text, or empty if there are none */
    struct limits limits;
};

/* The system's DNS settings, before the first LEASE and after a change. Carries /etc/hosts. */
struct message_dns {
    struct span servers; /* each ADDRESS:PORT, with commas between */
    struct span order;   /* 'f' for /etc/hosts and 'b' for the servers, as in c-ares */
    bool rotates;
};

/* Carries a socket that is bound and listening. */
struct message_listen {
    uint64_t session; /* 0 for the shared port */
    uint8_t kind;     /* enum listener_kind */
    struct span host; /* for capture: the one name that leads here, or empty for any */
};

/* Close the session's listeners and connections. */
struct message_end {
    uint64_t session;
};

/*
 * SCRUB_ADD: scrub `value` from the responses of `hosts`, in place of any value with the same id.
 * SCRUB_REMOVE, with only the id: stop scrubbing that value, and wipe it.
 */
struct message_scrub {
    uint64_t id;
    struct secret *value;
    struct span hosts; /* patterns, with spaces between them */
};

/* A client wants a connection to this host and port. Answered by OPENED or REFUSE. */
struct message_open {
    uint64_t id;
    struct caller caller;
    struct span host;
    uint16_t port;
    bool wants_leaf;  /* the proxy has no leaf for this host */
    bool is_loopback; /* it came to a sandbox's loopback, and asks for the name that counts there */
    bool was_reset;   /* the sandbox had no listener for it, so it is only to be recorded */
};

struct message_opened {
    uint64_t id;
    uint64_t session;
    bool opaque;      /* a tcp:// rule applies: nothing inside is read, and AUTHORIZE follows */
    struct span leaf; /* DER, if it was wanted */
    struct span loopback_name; /* for `is_loopback`; empty if each request counts under its own */
};

/*
 * Asks whether a request may go. Answered by LEASE or REFUSE, or by REPLY if the broker responds in
 * the upstream's place. A request that the proxy cannot parse is sent too, with its `problem` and
 * the fields that are known, so that it is recorded like any other.
 */
struct message_authorize {
    uint64_t id;
    struct caller caller;
    struct span method;
    uint8_t scheme; /* enum scheme */
    struct span host;
    uint16_t port;
    struct span path;       /* as it was sent, without the query */
    struct span *overrides; /* methods that method-override headers name */
    size_t override_count;
    struct auth_slot *slots;
    size_t slot_count;
    uint8_t problem; /* enum refusal */
    struct span problem_text;
};

/* Where the proxy connects. TLS is always verified for the request's own host (P2). */
struct lease_route {
    struct span dial_host; /* a pin or a company's proxy; empty for the request's own host */
    uint16_t dial_port;    /* the upstream's */
    uint16_t via_port;     /* if not 0, dial_host is a company's proxy, which listens here */
    bool any_address;      /* the upstream may have an address that is not public */
    struct auth via_auth;  /* AUTH_PROXY or AUTH_NONE */
};

/* Permission to send one request. Its audit record has been written (P6). */
struct message_lease {
    uint64_t id;
    uint64_t session; /* sessions share no upstream connection */
    struct span request_id;
    struct lease_route route;
    struct auth *auths; /* the secrets that go into the request */
    size_t auth_count;
    bool scrub, drop_cookies;
    struct inspect_config checks[INSPECTOR_COUNT];
};

/* A refusal, as an answer (REFUSE) or to stop an exchange that has a lease (ABORT). */
struct message_refuse {
    uint64_t id;
    uint8_t refusal; /* enum refusal */
    struct span message, hint, request_id;
};

/*
 * While a request waits, the broker may ask for the start of its body (PEEK, with only the id). The
 * proxy then sends PREVIEW at once and each time that it has more, and holds those very bytes for
 * the upstream.
 */
struct message_preview {
    uint64_t id;
    struct span body;
    bool is_final;     /* no other PREVIEW will come */
    bool is_whole;     /* the body has ended; it may still be a little longer than `body` */
    struct span query; /* without its '?'; cut to one byte over MESSAGE_PREVIEW_MAX */
    bool is_upgrade;   /* the request asks for another protocol, such as WebSocket */
};

/* The items that an inspector has found in an exchange that has a lease. Answered by INSPECTED. */
struct message_inspect {
    uint64_t id, exchange;
    uint8_t inspector; /* enum inspector_id */
    struct inspect_item *items;
    size_t item_count;
    struct span query; /* as the agent wrote it, and cut as in a PREVIEW */
};

/* One result for each item, in order. Their audit records have been written (P6). */
struct message_inspected {
    uint64_t id;
    struct inspect_result *results;
    size_t result_count;
    bool is_held; /* no results yet: the operator is being asked, and another INSPECTED follows */
};

/*
 * REJECTED: the upstream has rejected the request's credentials. It is sent before the client hears
 * of that, so the broker knows before it is asked about the client's next request.
 *
 * RESEND: the request is to be sent once more, for another range. Answered by RECORDED or ABORT.
 */
struct message_exchange {
    uint64_t id;
};

/* The exchange is over. Sent once for each AUTHORIZE, unless REFUSE or REPLY came first. */
struct message_report {
    uint64_t id;
    uint16_t status;                     /* as the client was told; 0 if it was told nothing */
    uint64_t bytes_sent, bytes_received; /* of bodies, to and from the upstream */
    uint64_t redactions;
    uint8_t error; /* enum refusal */
    int64_t ended; /* by clock_steady, since the proxy sends reports in batches */
};

/* A call to the agent's API. Answered by REPLY or REFUSE. */
struct message_call {
    uint64_t id;
    struct caller caller;
    struct span method, path, body;
};

struct message_reply {
    uint64_t id;
    uint16_t status;
    struct span body;  /* JSON, or empty */
    struct span allow; /* of a 405: the Allow header */
};

/* The instance's health, once a second and at each change. Answered by HEARTBEAT_ACK. */
struct message_heartbeat {
    struct span unhealthy, unready; /* the reason, which an agent may read; or empty */
    struct span metrics;            /* empty unless there is a port for probes */
    struct span warning;            /* a fault that leaves the instance healthy; or empty */
};

/* Between the supervisor and the broker, which trust each other. */
struct message_control {
    struct span json;
};

enum message_type {
    MESSAGE_START,  /* control: the instance's mode and options */
    MESSAGE_ATTACH, /* carries the channel to a newly started proxy */
    MESSAGE_ADOPT,  /* listen: a listener that the supervisor made for a session */
    MESSAGE_READY,  /* control: the instance is serving */
    MESSAGE_HELLO,
    MESSAGE_OPEN,
    MESSAGE_AUTHORIZE,
    MESSAGE_PREVIEW,
    MESSAGE_INSPECT,
    MESSAGE_REPORT,
    MESSAGE_CALL,
    MESSAGE_CONFIGURE,
    MESSAGE_LISTEN,
    MESSAGE_END,
    MESSAGE_SCRUB_ADD,
    MESSAGE_SCRUB_REMOVE,
    MESSAGE_OPENED,
    MESSAGE_PEEK,
    MESSAGE_LEASE,
    MESSAGE_INSPECTED,
    MESSAGE_REFUSE,
    MESSAGE_ABORT,
    MESSAGE_REPLY,
    MESSAGE_DECLARE, /* control: the supervisor has done its part of the start */
    MESSAGE_STATUS,  /* control: the proxy's health, a reload's outcome, or a freeze request */
    MESSAGE_HEARTBEAT,
    MESSAGE_HEARTBEAT_ACK,
    MESSAGE_DRAIN,   /* take no new connection or request */
    MESSAGE_DRAINED, /* after DRAIN, the last connection has closed */
    MESSAGE_REJECTED,
    MESSAGE_DNS,
    MESSAGE_RESEND,
    MESSAGE_RECORDED,
    MESSAGE_FROZEN,   /* control: a run's sandbox is frozen, and why; or why it cannot be */
    MESSAGE_CAPTURED, /* control: it has listeners for the rules of a STATUS; or why it has not */
    MESSAGE_TYPE_COUNT,
};

struct message {
    enum message_type type;
    int fd; /* for the types that carry one: the sender keeps its own; the handler owns this one */
    union {
        struct message_control control;
        struct message_hello hello;
        struct message_open open;
        struct message_authorize authorize;
        struct message_preview preview;
        struct message_inspect inspect;
        struct message_inspected inspected;
        struct message_exchange rejected, resend;
        struct message_report report;
        struct message_call call;
        struct message_configure configure;
        struct message_dns dns;
        struct message_listen listen;
        struct message_end end;
        struct message_scrub scrub;
        struct message_opened opened;
        struct message_lease lease;
        struct message_refuse refuse;
        struct message_reply reply;
        struct message_heartbeat heartbeat;
    };
};

bool message_carries_fd(enum message_type type);

/* Adds the type and the fields. */
void message_encode(struct buf *out, const struct message *message);

/*
 * Reads exactly one message that `from` may send to `to`. Its lists are kept in `scratch`. After
 * success, call message_release.
 */
MUST_USE bool message_decode(struct message *message, struct span bytes, enum process from,
                             enum process to, struct buf *scratch, struct error *err);
/* Drops the secrets of a decoded message. */
void message_release(struct message *message);
