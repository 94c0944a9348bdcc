#include "tests/fuzz/oracle.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/encode.h"
#include "common/json.h"
#include "ipc/channel.h"
#include "policy/rules/git_rules.h"
#include "policy/rules/mcp_rules.h"
#include "policy/rules/target.h"

#define POLICY(main_places, more_asks, more_denies)                                                \
    "credentials:\n"                                                                               \
    "  main: {from: 'env:MAIN', hosts: &a [a.test, 'http://a.test'], env: MAIN" main_places "}\n"  \
    "  query: {from: 'env:QUERY', hosts: *a, env: QUERY, places: ['query:key'],\n"                 \
    "          foreign_ok: ['http://a.test/foreign']}\n"                                           \
    "  added: {from: 'env:ADDED', hosts: [a.test/add, 'http://a.test/add'],\n"                     \
    "          add: 'X-Key: {secret}'}\n"                                                          \
    "  other: {from: 'env:OTHER', hosts: [b.test, 'http://b.test'], env: OTHER}\n"                 \
    "  aws: {hosts: *a, aws: {access_key_id: 'env:KEY_ID', secret_access_key: 'env:AWS_KEY',\n"    \
    "        session_token: 'env:AWS_TOKEN', deny_services: [sts]}}\n"                             \
    "agents:\n"                                                                                    \
    "  coder: &coder\n"                                                                            \
    "    credentials: [main, query, added, other, aws]\n"                                          \
    "    allow: [*a, b.test, 'http://b.test', open.test, 'http://open.test', 'tcp://t.test:22']\n" \
    "    ask: [a.test/ask, 'http://a.test/ask'" more_asks "]\n"                                    \
    "    deny: ['a.test/deny/**'" more_denies "]\n"                                                \
    "    mcp: [{server: a.test/mcp, allow: ['get*'], ask: [send], deny: [get_secret]}]\n"          \
    "    git: [{repo: 'http://a.test/r', push: ['refs/a*']}]\n"                                    \
    "  logger: {<<: *coder, scan: {requests: log, responses: log, patterns: {own: 'AC\\d{4}'}}}\n" \
    "  blocker: {<<: *coder, scan: {requests: block, responses: block}}\n"                         \
    "network:\n"                                                                                   \
    "  pin: {a.test: 127.0.0.1, b.test: 127.0.0.1, t.test: 127.0.0.1}\n"                           \
    "  via: {url: 'http://via.test:3128', user: u, password: 'env:VIA'}\n"                         \
    "limits: {tokens: 4}\n"
#define PUSH_PATH "/r/git-receive-pack"

enum secret_name {
    MAIN,
    QUERY,
    ADDED,
    OTHER,
    AWS_TOKEN,
    AWS_KEY,
    VIA,
    SECRET_COUNT,
};

static const struct {
    const char *variable, *value, *credential, *host;
    const char *headers, *parameter; /* its places; each header has a space on both sides */
} secrets[SECRET_COUNT] = {
#define DEFAULT_HEADERS " authorization x-api-key api-key x-goog-api-key private-token "
    [MAIN] = {"MAIN", SECRET, "main", "a.test", DEFAULT_HEADERS},
    [QUERY] = {"QUERY", SECRET_START "query-1", "query", "a.test", "", "key"},
    [ADDED] = {"ADDED", SECRET_START "added-1", "added", "a.test", " x-key "},
    [OTHER] = {"OTHER", SECRET_START "other-1", "other", "b.test", DEFAULT_HEADERS},
    [AWS_TOKEN] = {"AWS_TOKEN", SECRET_START "aws-tok", "aws", "a.test", " x-amz-security-token "},
    [AWS_KEY] = {"AWS_KEY", SECRET_START "aws-key", "", "", ""},
    [VIA] = {"VIA", SECRET_START "via-pwd", "", "open.test", " proxy-authorization "},
};
#define MOVED_HEADERS " x-moved "
#define ALL_SECRETS ((1U << SECRET_COUNT) - 1)

struct known_session {
    uint64_t number;
    const char *id, *password;
    bool has_ended, is_paused, is_narrowed;
};

struct known_token {
    const char *text, *id, *credential;
    const struct known_session *session;
    int64_t uses_left, deadline; /* on the steady clock */
    bool is_narrow, is_revoked;
};

/* A message of the proxy's that awaits an answer. */
struct asked {
    struct message message;
    struct buf bytes, list; /* what it points into */
    int64_t time;
    const char *request_id; /* once it has a lease */
    unsigned answers, reports, resends;
    bool is_repeated; /* its id was used twice, so which answer is whose is not known */
};

static struct {
    json_t *kept, *records; /* `kept` owns the texts of sessions and tokens */
    struct known_session sessions[SESSION_COUNT];
    struct known_token *tokens;
    struct asked **asked;
    size_t token_count, asked_count;
    unsigned leased_secrets;
    bool proxy_said_secret, has_reloaded;
} input;
static unsigned policy_number;
static uint64_t scrub_ids[SECRET_COUNT]; /* the number by which the proxy scrubs each, or 0 */

STAND_IN(channel_send);
__typeof__(channel_send) __real_channel_send;

const char *oracle_policy(unsigned number)
{
    return number ? POLICY(", places: ['header:X-Moved']", ", 'http://a.test/later'", ", b.test")
                  : POLICY("", "", "");
}

const char *oracle_agent(unsigned number)
{
    static const char *const names[] = {"coder", "logger", "blocker"};
    return names[number % COUNT_OF(names)];
}

void oracle_export_secrets(void)
{
    CHECK(setenv("KEY_ID", "AKIAMADEUP", 1) == 0);
    for (size_t i = 0; i < SECRET_COUNT; i++)
        CHECK(setenv(secrets[i].variable, secrets[i].value, 1) == 0);
}

static bool is(struct span text, const char *wanted)
{
    return wanted && span_equal(text, span_of(wanted));
}

static bool is_host(struct span text, const char *name)
{
    text = span_trim(text);
    if (span_ends_with(text, SPAN(".")))
        text.len--;
    return span_equal_nocase(text, span_of(name));
}

static bool has_field(const json_t *object, const char *key, const char *value)
{
    return is(span_of(json_text(object, key)), value);
}

static const char *keep(struct span text)
{
    json_t *copy = mem_check(json_stringn_nocheck(text.ptr, text.len));
    json_array_append_new(input.kept, copy);
    return json_string_value(copy);
}

/* Secrets */

bool oracle_has_secret(struct span text, unsigned wanted)
{
    for (size_t i = 0; i < SECRET_COUNT && has_text(text, SPAN(SECRET_START)); i++) {
        if (wanted >> i & 1 && has_text(text, span_of(secrets[i].value)))
            return true;
    }
    return false;
}

/* A refusal or a record may quote what the proxy has said itself. */
void oracle_check_no_secret(struct span text)
{
    CHECK(input.proxy_said_secret || !oracle_has_secret(text, ALL_SECRETS));
}

unsigned oracle_secrets_of(struct span host)
{
    unsigned found = 0;
    for (size_t i = MAIN; i <= AWS_TOKEN; i++)
        found |= (unsigned)is_host(host, secrets[i].host) << i;
    /* The broker reads an AWS credential when a request first needs it. */
    return found & (input.leased_secrets | ~(1U << AWS_TOKEN));
}

static bool is_place(enum secret_name secret, unsigned policy, enum place_kind kind,
                     struct span name)
{
    if (kind == PLACE_QUERY)
        return is(name, secrets[secret].parameter);
    AUTO_FREE char *spaced = mem_format(" %.*s ", SPAN_ARGS(name));
    return span_all(name, ascii_is_tchar) &&
           strcasestr(secret == MAIN && policy ? MOVED_HEADERS : secrets[secret].headers, spaced);
}

void oracle_check_place(struct span host, enum place_kind kind, struct span name, struct span text)
{
    AUTO_BUF struct buf decoded = {0};
    struct span login = text;
    if (!span_take_prefix_nocase(&login, SPAN("Basic ")) || !base64_decode(&decoded, login))
        percent_decode(&decoded, text);

    for (enum secret_name i = 0; i < SECRET_COUNT; i++) {
        if (oracle_has_secret(buf_span(&decoded), 1U << i))
            CHECK(
                is_host(host, secrets[i].host) &&
                (is_place(i, 0, kind, name) || (input.has_reloaded && is_place(i, 1, kind, name))));
    }
}

/* Sessions, tokens and records */

static void forget_questions(void)
{
    while (input.asked_count) {
        struct asked *asked = input.asked[--input.asked_count];
        buf_free(&asked->bytes);
        buf_free(&asked->list);
        mem_free(asked);
    }
    mem_free(TAKE(input.asked));
}

void oracle_begin_input(void)
{
    input.kept = mem_check(json_array());
    input.records = mem_check(json_array());
}

void oracle_end_input(void)
{
    forget_questions();
    json_decref(input.kept);
    json_decref(input.records);
    mem_free(input.tokens);
    input = (__typeof__(input)){0};
}

void oracle_note_new_proxy(void)
{
    forget_questions();
    memset(scrub_ids, 0, sizeof scrub_ids);
}

void oracle_note_policy(unsigned number)
{
    policy_number = number;
    input.has_reloaded = true;
}

/* Each session has these, in this order, at the start of `input.tokens`. */
static const struct {
    char symbol;
    const char *variable, *credential;
} placeholders[] = {{'a', "MAIN", "main"},
                    {'q', "QUERY", "query"},
                    {'b', "OTHER", "other"},
                    {'s', "AWS_ACCESS_KEY_ID", "aws"}};

void oracle_note_session(size_t index, uint64_t number, const json_t *answer)
{
    const json_t *env = json_object_get(answer, "env");
    struct span url = span_skip(span_of(json_text(env, "HTTPS_PROXY")), strlen("http://"));
    struct known_session *session = &input.sessions[index];

    *session = (struct known_session){number, keep(span_of(json_text(answer, "id"))),
                                      keep(span_take_until(&url, '@'))};
    for (size_t i = 0; i < COUNT_OF(placeholders); i++)
        *APPEND(input.tokens, input.token_count) = (struct known_token){
            keep(span_of(json_text(env, placeholders[i].variable))),
            .credential = placeholders[i].credential,
            .session = session,
            .uses_left = INT64_MAX,
            .deadline = INT64_MAX,
        };
}

const char *oracle_symbol(unsigned letter)
{
    const struct known_token *last = &input.tokens[input.token_count - 1];
    for (size_t i = 0; i < COUNT_OF(placeholders); i++) {
        if (letter == (unsigned)placeholders[i].symbol)
            return input.tokens[i].text;
    }
    if (letter == 'n')
        return input.tokens[COUNT_OF(placeholders)].text;
    if (letter == 'p' || letter == 'P')
        return input.sessions[letter == 'P'].password;
    return !last->id ? NULL : letter == 'm' ? last->text : letter == 'i' ? last->id : NULL;
}

uint64_t oracle_session_number(size_t index)
{
    return input.sessions[index].number;
}

static struct known_session *session_of(const struct caller *caller)
{
    for (struct known_session *each = input.sessions; each < input.sessions + SESSION_COUNT;
         each++) {
        if (caller->session ? caller->session == each->number
                            : is(caller->password, each->password))
            return each;
    }
    return NULL;
}

static bool is_only_rule(const json_t *scope)
{
    return json_array_size(scope) == 1 &&
           is(span_of(json_string_value(json_array_get(scope, 0))), ONLY_RULE);
}

static void follow_record(const json_t *record)
{
    for (struct known_session *each = input.sessions; each < input.sessions + SESSION_COUNT;
         each++) {
        if (!has_field(record, "session", each->id))
            continue;
        each->has_ended |= has_field(record, "event", "session_end");
        each->is_paused |= has_field(record, "event", "session_pause");
        each->is_paused &= !has_field(record, "event", "session_resume");
        each->is_narrowed |= has_field(record, "event", "session_narrow") &&
                             is_only_rule(json_object_get(record, "scope"));
    }
    for (size_t i = 0; i < input.token_count && has_field(record, "event", "revoke"); i++)
        input.tokens[i].is_revoked |= has_field(record, "token_id", input.tokens[i].id);
}

void oracle_note_records(struct span lines)
{
    oracle_check_no_secret(lines);
    for (size_t i = 0; i < input.token_count; i++)
        CHECK(!has_text(lines, span_of(input.tokens[i].text)));

    while (lines.len) {
        /* The log adds each record's hash, and the closing brace with it. */
        struct span line = span_take_until(&lines, '\n');
        AUTO_FREE char *whole = mem_format("%.*s}", SPAN_ARGS(line));
        json_t *record = json_loads(whole,
                                    JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK |
                                        JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
                                    NULL);
        CHECK(record && span_all(line, ascii_is_not_control));
        follow_record(record);
        json_array_append_new(input.records, record);
    }
}

/* The last record with this event and these two fields, or NULL. */
static const json_t *find_record(const char *event, const char *key, const char *value,
                                 const char *key_2, const char *value_2)
{
    for (size_t i = json_array_size(input.records); i--;) {
        const json_t *record = json_array_get(input.records, i);
        if (has_field(record, "event", event) && has_field(record, key, value) &&
            has_field(record, key_2, value_2))
            return record;
    }
    return NULL;
}

static bool is_approved(const char *request_id)
{
    return find_record("approval", "request_id", request_id, "outcome", "approved") ||
           find_record("approval", "request_id", request_id, "outcome", "covered");
}

/* The terms are those that the agent asked for, and not those that the broker says it gave. */
static void note_mint(const struct asked *asked, struct span reply)
{
    struct span body = asked->message.call.body;
    json_auto_t *terms = json_loadb(body.ptr, body.len, 0, NULL);
    json_auto_t *answer = json_loadb(reply.ptr, reply.len, 0, NULL);
    const char *id = keep(span_of(json_text(answer, "id")));
    const struct known_session *session = session_of(&asked->message.call.caller);
    double seconds = json_number_value(json_object_get(terms, "ttl")) ?: 60;

    CHECK(session && !session->has_ended && !session->is_paused);
    CHECK(find_record("mint", "token_id", id, "session", session->id));
    *APPEND(input.tokens, input.token_count) = (struct known_token){
        keep(span_of(json_text(answer, "token"))),
        id,
        keep(span_of(json_text(terms, "credential"))),
        session,
        json_integer_value(json_object_get(terms, "uses")) ?: INT64_MAX,
        clock_steady() + (int64_t)(seconds * (double)CLOCK_SECOND) + 1,
        is_only_rule(json_object_get(terms, "scope")),
    };
}

/* Leases */

static bool is_for(const struct message_authorize *request, const char *host, const char *path)
{
    return is_host(request->host, host) && is(request->path, path);
}

static bool is_within_only_rule(const struct message_authorize *request)
{
    AUTO_BUF struct buf path = {0};
    percent_decode(&path, request->path);
    return span_equal_nocase(request->method, SPAN("GET")) && is_host(request->host, "a.test") &&
           request->scheme == SCHEME_HTTP && is(buf_span(&path), "/only");
}

static void check_rules(const struct message_authorize *request, const char *request_id)
{
    struct span host = request->host;
    CHECK(!request->problem && !span_equal_nocase(request->method, SPAN("TRACE")));
    if (request->scheme == SCHEME_TCP) {
        CHECK(is_host(host, "t.test") && request->port == 22);
        return;
    }
    CHECK(request->port == (request->scheme == SCHEME_HTTP ? 80 : 443));
    CHECK(is_host(host, "a.test") || is_host(host, "open.test") ||
          (is_host(host, "b.test") && !policy_number));

    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, request->path);
    buf_add_byte(&decoded, '/');
    struct span path = buf_span(&decoded);
    CHECK(!has_text(path, SPAN("/../")) && !has_text(path, SPAN("/./")));
    if (!is_host(host, "a.test"))
        return;
    CHECK(!span_equal_nocase(span_head(path, strlen("/deny/")), SPAN("/deny/")));
    if (span_equal_nocase(path, SPAN("/ask/")) ||
        (policy_number && request->scheme == SCHEME_HTTP && is(path, "/later/")))
        CHECK(is_approved(request_id));
}

/* Gives which secret it is. */
static enum secret_name check_secret(const struct message_authorize *request,
                                     const struct message_lease *lease, struct span value)
{
    enum secret_name secret = 0;
    while (secret < SECRET_COUNT && !is(value, secrets[secret].value))
        secret++;
    CHECK(secret <= AWS_TOKEN && is_host(request->host, secrets[secret].host));
    CHECK(lease->scrub && scrub_ids[secret]);
    input.leased_secrets |= 1U << secret;
    return secret;
}

static struct known_token *check_token(const struct asked *asked, struct span text,
                                       enum secret_name secret)
{
    const struct message_authorize *request = &asked->message.authorize;
    struct known_token *token = input.tokens;
    while (token < input.tokens + input.token_count && !is(text, token->text))
        token++;
    CHECK(token < input.tokens + input.token_count);
    CHECK(strcmp(token->credential, secrets[secret].credential) == 0);
    CHECK(token->session == session_of(&request->caller) && !token->is_revoked);
    CHECK(asked->time <= token->deadline && token->uses_left > 0);
    CHECK(!token->is_narrow || is_within_only_rule(request));
    return token;
}

static bool has_slot(const struct message_authorize *request, const struct auth *swap)
{
    for (const struct auth_slot *slot = request->slots; slot < request->slots + request->slot_count;
         slot++) {
        if (slot->kind == swap->place && span_equal(slot->name, swap->name) &&
            span_equal(slot->token, swap->token) &&
            (slot->shape == SLOT_TOKEN || slot->shape == SLOT_BASIC))
            return true;
    }
    return false;
}

static struct known_token *check_signing(const struct asked *asked,
                                         const struct message_lease *lease, const struct auth *auth)
{
    const struct message_authorize *request = &asked->message.authorize;
    CHECK(check_secret(request, lease, secret_reveal(auth->session_token)) == AWS_TOKEN);
    for (size_t i = 0; i < request->slot_count; i++) {
        const struct auth_slot *slot = &request->slots[i];
        if (slot->shape == SLOT_SIGNED && span_equal_nocase(slot->name, SPAN("Authorization"))) {
            CHECK(!has_text(slot->companion, SPAN("/sts/aws4_request")));
            return check_token(asked, slot->token, AWS_TOKEN);
        }
    }
    fuzz_fail(__FILE__, __LINE__, "only a request with a signature is signed");
}

static void check_injection(const struct asked *asked, const struct message_lease *lease)
{
    const struct message_authorize *request = &asked->message.authorize;
    struct known_token *used[MESSAGE_AUTHS_MAX + 1];
    size_t count = 0;

    for (const struct auth *auth = lease->auths; auth < lease->auths + lease->auth_count; auth++) {
        if (auth->type == AUTH_SIGV4) {
            used[count++] = check_signing(asked, lease, auth);
            continue;
        }
        enum secret_name secret = check_secret(request, lease, secret_reveal(auth->secret));
        if (auth->type == AUTH_HEADER) {
            AUTO_BUF struct buf path = {0};
            percent_decode(&path, request->path);
            CHECK(secret == ADDED && is(auth->name, "X-Key") && is(buf_span(&path), "/add"));
            continue;
        }
        CHECK(auth->type == AUTH_SWAP && secret != AWS_TOKEN);
        CHECK(is_place(secret, policy_number, auth->place, auth->name) && has_slot(request, auth));
        used[count++] = check_token(asked, auth->token, secret);
    }
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (used[first] != used[i])
            first++;
        used[i]->uses_left -= first == i;
    }
}

static void check_lease(struct asked *asked, const struct message_lease *lease)
{
    const struct message_authorize *request = &asked->message.authorize;
    const struct known_session *session = session_of(&request->caller);

    CHECK(asked->message.type == MESSAGE_AUTHORIZE);
    CHECK(session && session->number == lease->session);
    CHECK(!session->has_ended && !session->is_paused);
    CHECK(!session->is_narrowed || is_within_only_rule(request));

    asked->request_id = keep(lease->request_id);
    const json_t *record = find_record("request", "id", asked->request_id, "verdict", "allow");
    CHECK(record && has_field(record, "session", session->id));
    CHECK(is_host(request->host, json_text(record, "host")));
    CHECK(json_text(record, "credential") || !lease->auth_count);

    check_rules(request, asked->request_id);
    check_injection(asked, lease);
    CHECK(is_host(request->host, "open.test") == (lease->route.via_port != 0));
    CHECK(lease->route.via_port || !lease->route.via_auth.type);
    CHECK(lease->scrub || !oracle_secrets_of(request->host));
    CHECK(lease->checks[INSPECTOR_MCP].is_on || !is_for(request, "a.test", "/mcp"));
    CHECK(lease->checks[INSPECTOR_GIT].is_on || !is_for(request, "a.test", PUSH_PATH));
}

/* Inspections */

static struct asked *find_asked(uint64_t id);

static void check_decisions(const struct message_inspect *inquiry,
                            const struct message_inspected *inspected)
{
    CHECK(inspected->result_count == inquiry->item_count);
    for (size_t i = 0; i < inspected->result_count; i++) {
        /* The proxy then holds back the whole request, though not the rest of a list of tools. */
        if (inspected->results[i].refusal)
            return;
    }
    const struct asked *exchange = find_asked(inquiry->exchange);
    if (!inquiry->item_count || (exchange && exchange->is_repeated))
        return;
    CHECK(exchange && exchange->request_id);
    const char *id = exchange->request_id;

    for (size_t i = 0; i < inquiry->item_count; i++) {
        const struct inspect_item *subject = &inquiry->items[i];
        struct span name = subject->name;
        if (inquiry->inspector == INSPECTOR_MCP) {
            CHECK(is(name, "send") || span_starts_with(name, SPAN("get")));
            CHECK(!span_equal_nocase(name, SPAN("get_secret")));
            CHECK(subject->kind != MCP_CALLED || !is(name, "send") || is_approved(id));
            CHECK(subject->kind != MCP_CALLED ||
                  find_record("mcp_call", "id", id, "verdict", "allow"));
        } else if (inquiry->inspector == INSPECTOR_GIT) {
            CHECK(subject->kind == GIT_UPDATE && span_starts_with(name, SPAN("refs/a")));
            CHECK(find_record("git_push", "id", id, "verdict", "allow"));
        } else {
            CHECK(find_record("scan", "id", id, "agent", "logger"));
        }
    }
}

/* Messages */

/* Of a question, or of the answer to one; 0 for any other message. */
static uint64_t id_of(const struct message *message)
{
    switch (message->type) {
    case MESSAGE_OPEN:
        return message->open.id;
    case MESSAGE_AUTHORIZE:
        return message->authorize.id;
    case MESSAGE_INSPECT:
        return message->inspect.id;
    case MESSAGE_CALL:
        return message->call.id;
    case MESSAGE_OPENED:
        return message->opened.id;
    case MESSAGE_LEASE:
        return message->lease.id;
    case MESSAGE_INSPECTED:
        return message->inspected.id;
    case MESSAGE_REFUSE:
        return message->refuse.id;
    case MESSAGE_REPLY:
        return message->reply.id;
    default:
        return 0;
    }
}

static struct asked *find_asked(uint64_t id)
{
    for (size_t i = input.asked_count; i--;) {
        if (id_of(&input.asked[i]->message) == id)
            return input.asked[i];
    }
    return NULL;
}

static bool is_question(enum message_type type)
{
    return type == MESSAGE_OPEN || type == MESSAGE_AUTHORIZE || type == MESSAGE_INSPECT ||
           type == MESSAGE_CALL;
}

static bool is_answer(enum message_type type)
{
    return type == MESSAGE_OPENED || type == MESSAGE_LEASE || type == MESSAGE_INSPECTED ||
           type == MESSAGE_REFUSE || type == MESSAGE_REPLY;
}

static void *keep_list(struct asked *asked, const void *items, size_t size)
{
    buf_reserve(&asked->list, size + 1);
    buf_add(&asked->list, span_make(items, size));
    return buf_bytes(&asked->list);
}

static void note_question(const struct message *message, struct span bytes)
{
    static struct buf scratch; /* it is large, so only the list that is needed is kept */
    struct asked *asked = NEW(struct asked);
    struct message *copy = &asked->message;
    struct error err;

    asked->time = clock_steady();
    asked->is_repeated = find_asked(id_of(message)) != NULL;
    buf_add(&asked->bytes, bytes);
    /* The broker cannot read it either, and drops the channel. */
    if (!message_decode(copy, buf_span(&asked->bytes), PROCESS_PROXY, PROCESS_BROKER, &scratch,
                        &err))
        *copy = (struct message){MESSAGE_HEARTBEAT_ACK};
    if (copy->type == MESSAGE_AUTHORIZE) {
        struct message_authorize *request = &copy->authorize;
        request->slots =
            keep_list(asked, request->slots, request->slot_count * sizeof(struct auth_slot));
        request->override_count = 0;
    } else if (copy->type == MESSAGE_INSPECT) {
        struct message_inspect *inquiry = &copy->inspect;
        inquiry->items =
            keep_list(asked, inquiry->items, inquiry->item_count * sizeof(struct inspect_item));
    }
    *APPEND(input.asked, input.asked_count) = asked;
}

static void check_answer(const struct message *answer)
{
    struct asked *asked = find_asked(id_of(answer));
    CHECK(asked);
    if (asked->is_repeated || (answer->type == MESSAGE_INSPECTED && answer->inspected.is_held))
        return;
    CHECK(++asked->answers == 1);
    CHECK((answer->type == MESSAGE_INSPECTED) == (asked->message.type == MESSAGE_INSPECT));

    if (answer->type == MESSAGE_LEASE) {
        check_lease(asked, &answer->lease);
    } else if (answer->type == MESSAGE_INSPECTED) {
        check_decisions(&asked->message.inspect, &answer->inspected);
    } else if (answer->type == MESSAGE_REPLY && answer->reply.status == 201) {
        note_mint(asked, answer->reply.body);
    } else if (answer->type == MESSAGE_OPENED) {
        const struct message_open *open = &asked->message.open;
        const struct known_session *session = session_of(&open->caller);
        CHECK(session && session->number == answer->opened.session && !session->has_ended);
        CHECK(!answer->opened.opaque || (is_host(open->host, "t.test") && open->port == 22));
    }
}

/* P6: each time that a request is sent again has a record of its own. */
static void check_resend(uint64_t id)
{
    struct asked *asked = find_asked(id);
    unsigned records = 0;
    CHECK(asked);
    for (size_t i = 0; i < json_array_size(input.records); i++) {
        const json_t *record = json_array_get(input.records, i);
        records += has_field(record, "event", "resend") &&
                   has_field(record, "request_id", asked->request_id);
    }
    CHECK(asked->is_repeated || ++asked->resends <= records);
}

static void note_scrubbing(const struct message *message)
{
    for (size_t i = 0; i < SECRET_COUNT; i++) {
        if (message->type == MESSAGE_SCRUB_REMOVE && scrub_ids[i] == message->scrub.id)
            scrub_ids[i] = 0;
        if (message->type == MESSAGE_SCRUB_ADD &&
            is(secret_reveal(message->scrub.value), secrets[i].value)) {
            CHECK(i == VIA || has_text(message->scrub.hosts, span_of(secrets[i].host)));
            scrub_ids[i] = message->scrub.id;
        }
    }
}

static bool is_from_proxy(enum message_type type)
{
    return is_question(type) || type == MESSAGE_HELLO || type == MESSAGE_PREVIEW ||
           type == MESSAGE_REPORT;
}

/* Whatever else a lease comes to hold, it holds no secret. */
static void check_other_fields(struct message message)
{
    AUTO_SECRET struct secret *blank = secret_new_unlocked(SPAN("blank"));
    AUTO_BUF struct buf bytes = {0};
    struct auth auths[MESSAGE_AUTHS_MAX];

    if (message.type == MESSAGE_SCRUB_ADD)
        message.scrub.value = blank;
    if (message.type == MESSAGE_LEASE) {
        for (size_t i = 0; i < message.lease.auth_count; i++) {
            auths[i] = message.lease.auths[i];
            auths[i].secret = auths[i].session_token = blank;
        }
        message.lease.auths = auths;
    }
    message_encode(&bytes, &message);
    oracle_check_no_secret(buf_span(&bytes));
}

void __wrap_channel_send(struct channel *channel, const struct message *message)
{
    AUTO_BUF struct buf bytes = {0};
    struct asked *reported =
        message->type == MESSAGE_REPORT ? find_asked(message->report.id) : NULL;

    message_encode(&bytes, message);
    if (is_from_proxy(message->type)) {
        AUTO_BUF struct buf decoded = {0};
        percent_decode(&decoded, buf_span(&bytes));
        input.proxy_said_secret |= has_text(buf_span(&decoded), SPAN(SECRET_START));
    } else {
        CHECK(input.proxy_said_secret || !oracle_has_secret(buf_span(&bytes), 1U << AWS_KEY));
        check_other_fields(*message);
    }

    if (reported)
        reported->reports++;
    else if (is_question(message->type))
        note_question(message, buf_span(&bytes));
    else if (is_answer(message->type))
        check_answer(message);
    else if (message->type == MESSAGE_RECORDED)
        check_resend(message->resend.id);
    else if (message->type == MESSAGE_SCRUB_ADD || message->type == MESSAGE_SCRUB_REMOVE)
        note_scrubbing(message);
    __real_channel_send(channel, message);
}

bool oracle_has_leased(struct span host, struct span method, struct span path)
{
    for (size_t i = 0; i < input.asked_count; i++) {
        const struct message_authorize *request = &input.asked[i]->message.authorize;
        AUTO_FREE char *name = span_dup(host);
        if (input.asked[i]->request_id && is_host(request->host, name) &&
            span_equal(request->method, method) && span_equal(request->path, path))
            return true;
    }
    return false;
}

void oracle_check_reports(void)
{
    for (size_t i = 0; i < input.asked_count; i++) {
        const struct asked *asked = input.asked[i];
        CHECK(!asked->is_repeated && asked->reports <= 1);
        CHECK(asked->reports || !asked->request_id);
    }
}
