#include <sys/socket.h>

#include "policy/scan.h"
#include "policy/target.h"
#include "proxy/link.h"
#include "proxy/task.h"
#include "tests/fuzz/exchange/parts.h"

struct account {
    uint64_t id;
    bool is_leased, blocks;
    unsigned reports;
};

static struct channel *channel;
static bool has_news;
static struct account *accounts;
static size_t account_count;
static struct buf leased; /* "\nMETHOD PATH\n" for each */

static void say(struct message message)
{
    channel_send(channel, &message);
    has_news = true;
}

static struct account *account_of(uint64_t id)
{
    for (size_t i = 0; i < account_count; i++) {
        if (accounts[i].id == id)
            return &accounts[i];
    }
    fuzz_fail(__FILE__, __LINE__, "the proxy speaks only of exchanges that it has asked about");
}

static void refuse(enum message_type type, uint64_t id, uint8_t refusal)
{
    say((struct message){type, .refuse = {id, refusal, SPAN("no"), SPAN("hint"), SPAN("r1")}});
}

static struct message_lease plain_lease(struct account *account)
{
    account->is_leased = true;
    return (struct message_lease){account->id, SESSION, SPAN("r1"), .scrub = true};
}

static void grant(struct account *account, const struct message_authorize *ask)
{
    struct message_lease lease = plain_lease(account);
    struct swap swaps[MESSAGE_SWAPS_MAX];
    struct addition addition = {SPAN("X-Key"), SPAN(SECRET)};

    lease.swaps = swaps;
    for (size_t i = 0; i < ask->claim_count && lease.swap_count < COUNT_OF(swaps); i++) {
        if (ask->claims[i].shape == CLAIM_TOKEN || ask->claims[i].shape == CLAIM_BASIC)
            swaps[lease.swap_count++] = (struct swap){ask->claims[i].kind, ask->claims[i].name,
                                                      ask->claims[i].token, SPAN(SECRET)};
        if (ask->claims[i].shape == CLAIM_SIGNED)
            lease.signing = (struct signing){SPAN("derived"), SPAN("AKID"), SPAN(SECRET)};
    }
    lease.additions = &addition;
    lease.addition_count = has_text(ask->path, SPAN("add"));
    lease.scrub = ask->scheme != SCHEME_TCP;
    lease.drop_cookies = lease.swap_count > 0;
    lease.via_port = has_text(ask->path, SPAN("via")) ? 3128 : 0;
    lease.checks[TOPIC_MCP].is_on = has_text(ask->path, SPAN("mcp"));
    lease.checks[TOPIC_GIT].is_on = has_text(ask->path, SPAN("git"));

    account->blocks = has_text(ask->path, SPAN("block"));
    char mode = account->blocks ? SCAN_BLOCK : SCAN_LOG;
    char modes[SCAN_DIRECTION_COUNT] = {mode, mode};
    lease.checks[TOPIC_SCAN] =
        (struct order){has_text(ask->path, SPAN("scan")), span_make(modes, sizeof modes)};
    say((struct message){MESSAGE_LEASE, .lease = lease});
}

static void authorize(const struct message_authorize *ask)
{
    struct account *account = APPEND(accounts, account_count);
    account->id = ask->id;
    if (ask->problem || has_text(ask->path, SPAN("deny"))) {
        refuse(MESSAGE_REFUSE, ask->id, ask->problem ?: REFUSAL_DENIED);
        return;
    }
    buf_printf(&leased, "\n%.*s %.*s\n", SPAN_ARGS(ask->method), SPAN_ARGS(ask->path));
    if (has_text(ask->path, SPAN("peek")))
        say((struct message){MESSAGE_PEEK, .preview.id = ask->id});
    else
        grant(account, ask);
}

static void decide(const struct message_inquire *ask)
{
    AUTO_FREE struct decision *decisions = mem_array(ask->subject_count, sizeof *decisions);
    bool blocks = account_of(ask->exchange)->blocks;
    for (size_t i = 0; i < ask->subject_count; i++) {
        if (ask->topic == TOPIC_SCAN ? blocks : span_contains(ask->subjects[i].name, 'x'))
            decisions[i] = (struct decision){REFUSAL_DENIED, SPAN("not that one")};
    }
    say((struct message){MESSAGE_DECIDE, .decide = {ask->id, decisions, ask->subject_count}});
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    (void)context, (void)err;
    has_news = true;
    if (message->type == MESSAGE_AUTHORIZE)
        authorize(&message->authorize);
    else if (message->type == MESSAGE_INQUIRE)
        decide(&message->inquire);
    else if (message->type == MESSAGE_REPORT)
        account_of(message->report.id)->reports++;
    else if (message->type == MESSAGE_PREVIEW && message->preview.is_final)
        say((struct message){MESSAGE_LEASE, .lease = plain_lease(account_of(message->preview.id))});
    else if (message->type == MESSAGE_CALL)
        say((struct message){MESSAGE_REPLY, .reply = {message->call.id, 200, SPAN("{}")}});
    else if (message->type == MESSAGE_OPEN && message->open.port == 25)
        refuse(MESSAGE_REFUSE, message->open.id, REFUSAL_NOT_ALLOWED);
    else if (message->type == MESSAGE_OPEN)
        say((struct message){MESSAGE_OPENED,
                             .opened = {message->open.id, SESSION, message->open.port == 22}});
    return true;
}

/* A message that the real broker would not take costs every session its proxy. */
static void on_close(void *context, const char *why)
{
    (void)context;
    fuzz_fail(__FILE__, __LINE__, why ?: "the channel stays open");
}

static bool on_order(const struct message *order, struct error *err)
{
    return FAIL(err, "nobody has sent an order of type %d", order->type);
}

void broker_start(void)
{
    static const struct channel_owner owner = {PROCESS_BROKER, PROCESS_PROXY, on_message, on_close};
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    link_start(ends[0], on_order);
    channel = channel_new(task_loop(), ends[1], &owner);
}

bool broker_speak(void)
{
    bool had_news = has_news;
    has_news = false;
    channel_flush(channel);
    return had_news;
}

void broker_abort_last(void)
{
    if (account_count && accounts[account_count - 1].is_leased)
        refuse(MESSAGE_ABORT, accounts[account_count - 1].id, REFUSAL_SESSION_PAUSED);
}

bool broker_has_leased(struct span method, struct span path)
{
    AUTO_FREE char *line = mem_format("\n%.*s %.*s\n", SPAN_ARGS(method), SPAN_ARGS(path));
    return has_text(buf_span(&leased), span_of(line));
}

void broker_check(void)
{
    for (size_t i = 0; i < account_count; i++)
        CHECK(accounts[i].reports <= 1 && accounts[i].reports >= accounts[i].is_leased);
    mem_free(TAKE(accounts));
    account_count = 0;
    buf_free(&leased);
}
