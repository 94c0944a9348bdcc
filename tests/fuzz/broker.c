/*
 * The broker's handlers, against a proxy that has been taken over: the dispatch of dispatch.c,
 * authorization, the agent's API, inspections and approvals. oracle.h lists what must hold.
 *
 * Input: a byte for the agent, and lines. Each starts with a letter, and has fields after each '|'.
 * "$x" anywhere stands for a symbol of oracle.h.
 *
 *   A|caller|method|scheme|host|port|path|problem|item...    AUTHORIZE; an item is "oMETHOD" for an
 *                  override, or h or q, a digit for the slot's shape, and "name=token,companion"
 *   O|caller|host|port|leaf                  OPEN             C|caller|method|path|body   CALL
 *   I|age|inspector|query|item...            INSPECT; an item is a digit and "name=detail"
 *   V|age|flags|query|body                   PREVIEW          D|age|status|error          REPORT
 *   J|age                                    REJECTED         S|age                       RESEND
 *   H   a second HELLO                       E   HEARTBEAT_ACK         Z|bytes    any message, as
 * encoded u|age   the next question takes an id that has been used h       the broker's turn ends
 * after each line, or only at the next h
 *
 * A caller is 0 or 1 for that session's listener, or else a password on the shared port. An age
 * counts AUTHORIZEs back from the last. Any other letter is the operator's (instance.h).
 */
#include <openssl/evp.h>
#include <openssl/x509.h>
#include <unistd.h>

#include "ipc/channel.h"
#include "policy/rules/target.h"
#include "tests/fuzz/instance.h"
#include "tests/fuzz/oracle.h"

#define ITEMS_MAX 12
#define AGES 8
#define TURNS_MAX 1000

static struct event_base *loop;
static struct channel *channel;
static struct span leaf_key;
static struct buf scratch; /* for message_decode */
static bool is_dropped, may_be_dropped;
static uint64_t last_id, reused_id, exchanges[AGES];

static bool on_message(void *context, const struct message *message, struct error *err)
{
    (void)context, (void)err;
    if (message_carries_fd(message->type))
        close(message->fd);
    return true;
}

/* With a `why`, the broker has sent what the proxy cannot read, which would end the real one. */
static void on_close(void *context, const char *why)
{
    (void)context;
    CHECK(may_be_dropped);
    if (why && !strstr(why, "reset") && !strstr(why, "pipe"))
        fuzz_fail(__FILE__, __LINE__, why);
    is_dropped = true;
}

static void greet(void)
{
    channel_send(channel, &(struct message){MESSAGE_HELLO, .hello = {leaf_key, SPAN("none")}});
}

static void attach(void)
{
    static const struct channel_owner owner = {PROCESS_PROXY, PROCESS_BROKER, on_message, on_close};
    channel_free(channel);
    channel = channel_new(loop, instance_attach(), &owner);
    is_dropped = may_be_dropped = false;
    greet();
}

static void run_until_idle(void)
{
    for (unsigned turns = 0;; turns++) {
        CHECK(turns < TURNS_MAX);
        if (is_dropped)
            attach();
        channel_flush(channel);
        event_base_loop(loop, EVLOOP_NONBLOCK);
        if (!instance_end_turn() && !is_dropped)
            return;
    }
}

static void start(void)
{
    EVP_PKEY *key = mem_check(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"));
    unsigned char *der = NULL;
    int len = i2d_PUBKEY(key, &der);
    CHECK(len > 0);
    leaf_key = span_make(der, (size_t)len);
    EVP_PKEY_free(key);

    loop = mem_check(event_base_new());
    instance_start(loop);
    attach();
    run_until_idle();
}

/* The broker drops a proxy only for what breaks the protocol. */
static void send_message(struct message message)
{
    AUTO_BUF struct buf bytes = {0};
    struct message decoded;
    struct error err;

    message_encode(&bytes, &message);
    may_be_dropped |=
        !message_decode(&decoded, buf_span(&bytes), PROCESS_PROXY, PROCESS_BROKER, &scratch, &err);
    channel_send(channel, &message);
}

static struct span take_field(struct span *line)
{
    return span_take_until(line, '|');
}

static uint16_t take_number(struct span *line)
{
    uint64_t number;
    return span_to_number(take_field(line), UINT16_MAX, &number) ? (uint16_t)number : 0;
}

static uint8_t take_digit(struct span *item)
{
    return (uint8_t)(take_byte(item) - '0');
}

static uint64_t take_exchange(struct span *line)
{
    return exchanges[take_number(line) % AGES];
}

static struct caller take_caller(struct span *line)
{
    struct span who = take_field(line);
    if (span_equal(who, SPAN("0")) || span_equal(who, SPAN("1")))
        return (struct caller){oracle_session_number(take_digit(&who))};
    return (struct caller){0, who, SPAN("127.0.0.1")};
}

static uint64_t new_id(void)
{
    uint64_t id = reused_id ?: ++last_id;
    may_be_dropped |= reused_id != 0;
    reused_id = 0;
    return id;
}

static void authorize(struct span line)
{
    struct auth_slot slots[ITEMS_MAX];
    struct span overrides[ITEMS_MAX];
    struct message_authorize ask = {new_id(), .slots = slots, .overrides = overrides};

    ask.caller = take_caller(&line);
    ask.method = take_field(&line);
    ask.scheme = (uint8_t)take_number(&line);
    ask.host = take_field(&line);
    ask.port = take_number(&line);
    ask.path = take_field(&line);
    ask.problem = (uint8_t)take_number(&line);
    ask.problem_text = ask.problem ? ask.path : SPAN("");
    while (line.len && ask.slot_count + ask.override_count < ITEMS_MAX) {
        struct span item = take_field(&line);
        unsigned letter = take_byte(&item);
        if (letter == 'o') {
            overrides[ask.override_count++] = item;
            continue;
        }
        struct auth_slot *slot = &slots[ask.slot_count++];
        slot->kind = letter == 'q' ? PLACE_QUERY : PLACE_HEADER;
        slot->shape = take_digit(&item);
        slot->name = span_take_until(&item, '=');
        slot->token = span_take_until(&item, ',');
        slot->companion = item;
    }
    memmove(exchanges + 1, exchanges, sizeof exchanges - sizeof *exchanges);
    exchanges[0] = ask.id;
    send_message((struct message){MESSAGE_AUTHORIZE, .authorize = ask});
}

static void open_connection(struct span line)
{
    struct message_open open = {new_id()};
    open.caller = take_caller(&line);
    open.host = take_field(&line);
    open.port = take_number(&line);
    open.wants_leaf = line.len > 0;
    send_message((struct message){MESSAGE_OPEN, .open = open});
}

static void call(struct span line)
{
    struct message_call call = {new_id()};
    call.caller = take_caller(&line);
    call.method = take_field(&line);
    call.path = take_field(&line);
    call.body = line;
    send_message((struct message){MESSAGE_CALL, .call = call});
}

static void inspect(struct span line)
{
    struct inspect_item items[ITEMS_MAX];
    struct message_inspect ask = {new_id(), .items = items};

    ask.exchange = take_exchange(&line);
    ask.inspector = (uint8_t)take_number(&line);
    ask.query = take_field(&line);
    while (line.len && ask.item_count < ITEMS_MAX) {
        struct span item = take_field(&line);
        struct inspect_item *subject = &items[ask.item_count++];
        subject->kind = take_digit(&item);
        subject->name = span_take_until(&item, '=');
        subject->detail = item;
    }
    send_message((struct message){MESSAGE_INSPECT, .inspect = ask});
}

static void preview(struct span line)
{
    struct message_preview preview = {take_exchange(&line)};
    unsigned flags = take_number(&line);
    preview.is_final = flags & 1;
    preview.is_whole = flags & 2;
    preview.is_upgrade = flags & 4;
    preview.query = take_field(&line);
    preview.body = line;
    send_message((struct message){MESSAGE_PREVIEW, .preview = preview});
}

static void report(struct span line)
{
    struct message_report report = {take_exchange(&line)};
    report.status = take_number(&line);
    report.error = (uint8_t)take_number(&line);
    report.bytes_sent = report.bytes_received = report.redactions = line.len ? UINT64_MAX : 1;
    send_message((struct message){MESSAGE_REPORT, .report = report});
}

/* It reaches the fields that no line has. DRAINED is left out, since a stop would be for good. */
static void send_encoded(struct span bytes)
{
    struct message message;
    struct error err;
    if (!message_decode(&message, bytes, PROCESS_PROXY, PROCESS_BROKER, &scratch, &err) ||
        message.type == MESSAGE_DRAINED)
        return;
    may_be_dropped = true;
    send_message(message);
}

static void take_line(unsigned letter, struct span line)
{
    static const struct {
        char letter;
        void (*send)(struct span);
    } messages[] = {{'A', authorize}, {'O', open_connection}, {'C', call},        {'I', inspect},
                    {'V', preview},   {'D', report},          {'Z', send_encoded}};

    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        if (letter == (unsigned)messages[i].letter)
            messages[i].send(line);
    }
    if (letter == 'H') {
        may_be_dropped = true;
        greet();
    } else if (letter == 'E') {
        send_message((struct message){MESSAGE_HEARTBEAT_ACK});
    } else if (letter == 'J') {
        send_message((struct message){MESSAGE_REJECTED, .rejected = {take_exchange(&line)}});
    } else if (letter == 'S') {
        send_message((struct message){MESSAGE_RESEND, .resend = {take_exchange(&line)}});
    } else if (letter == 'u') {
        reused_id = take_exchange(&line);
    }
    instance_operate(letter);
}

static struct span with_symbols(struct span line)
{
    AUTO_BUF struct buf out = {0};
    while (line.len) {
        buf_add(&out, span_take_until(&line, '$'));
        if (line.len)
            buf_add_text(&out, oracle_symbol(take_byte(&line)) ?: "$");
    }
    return exact_copy(buf_span(&out));
}

void fuzz(struct span input)
{
    if (!loop)
        start();
    last_id = reused_id = 0;
    memset(exchanges, 0, sizeof exchanges);
    instance_begin_input(take_byte(&input) - '0');

    for (bool is_held = false; input.len;) {
        AUTO_EXACT struct span line = with_symbols(span_take_until(&input, '\n'));
        struct span rest = line;
        unsigned letter = take_byte(&rest);
        span_take_prefix(&rest, SPAN("|"));
        take_line(letter, rest);
        is_held ^= letter == 'h';
        if (is_held) {
            channel_flush(channel);
            event_base_loop(loop, EVLOOP_NONBLOCK);
        } else {
            run_until_idle();
        }
    }
    run_until_idle();
    instance_end_input();
    for (uint64_t id = 1; id <= last_id; id++)
        send_message((struct message){MESSAGE_REPORT, .report = {id}});
    run_until_idle();
    /* An encoded message may have any id, but a new proxy leaves no exchange open. */
    if (may_be_dropped) {
        attach();
        run_until_idle();
    }
    instance_check_idle();
}
