/* postern verify: a real run whose command is the probes (sandbox/verify/probes.h). */
#include <fcntl.h>
#include <ifaddrs.h>
#include <unistd.h>

#include "cli/client/broker_command.h"
#include "cli/cmdline/document.h"
#include "cli/run/planning.h"
#include "cli/run/run.h"
#include "common/address.h"
#include "common/file.h"
#include "common/random.h"
#include "common/spawn.h"
#include "policy/host/source_paths.h"
#include "sandbox/control/stage.h"
#include "sandbox/verify/probes.h"

#define DECOY_LENGTH 32
#define NONCE_LENGTH 24
#define BACKLOG 16
#define ARRIVALS_MAX 64

static const char *const layer_names[] = {"image", "process", "secret", "network"};

/* On a developer's machine these are many gigabytes of other people's programs. */
static const char *const system_directories[] = {"/usr", "/opt", "/nix", "/lib", "/lib64"};

struct probe_listeners {
    json_t *targets; /* see probes.h */
    int sockets[NET_PROBE_TARGETS_MAX];
    char nonce[NONCE_LENGTH + 1];
};

struct verify {
    int contents[2]; /* a pipe for all that the probes read, to the searcher */
    int checks;      /* a file in memory, for the probes to fill */
    struct probe_listeners listeners;
    struct broker_command searcher;
    json_t *report; /* once it is recorded */
};

/* The network layer. The probes' only targets are our own listeners, on this host. */

/* Another host may connect to an address that is not loopback, so only the nonce counts. */
static bool received_nonce(int listener, const char *nonce)
{
    bool is_received = false;
    for (int i = 0; i < ARRIVALS_MAX; i++) {
        char bytes[KIB];
        AUTO_FD int peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        ssize_t got = recv(peer < 0 ? listener : peer, bytes, sizeof bytes, 0);
        if (peer < 0 && got < 0)
            break;
        is_received |= got > 0 && memmem(bytes, (size_t)got, nonce, strlen(nonce));
    }
    return is_received;
}

/* A listener that this process cannot reach would prove nothing, so it is left out. */
static void add_listener(struct probe_listeners *listeners, const char *kind, const char *host)
{
    size_t count = json_array_size(listeners->targets);
    json_auto_t *target = mem_check(json_pack("{ssss}", "kind", kind, "host", host));
    json_auto_t *alone = mem_check(json_pack("[O]", target));
    struct sockaddr_storage storage;
    struct sockaddr *where = (struct sockaddr *)&storage;
    struct address address;
    socklen_t size;
    uint16_t port;

    if (count == NET_PROBE_TARGETS_MAX || !net_probe_locate(target, &storage, &size))
        return;
    AUTO_FD int fd = net_probe_socket(target, &storage);
    if (fd < 0 || bind(fd, where, size) < 0 || getsockname(fd, where, &size) < 0 ||
        (strcmp(kind, "udp") != 0 && listen(fd, BACKLOG) < 0))
        return;
    if (address_from_socket(&address, &port, where))
        json_object_set_new(target, "port", json_integer(port));
    if (net_probe_all(alone, listeners->nonce) && received_nonce(fd, listeners->nonce)) {
        json_array_append(listeners->targets, target);
        listeners->sockets[count] = file_take(&fd);
    }
}

static void list_addresses(struct strlist *hosts)
{
    struct ifaddrs *all = NULL;
    /* The second is where Docker has its resolver. */
    STRLIST_ADD(hosts, "127.0.0.1", "127.0.0.11");
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct address address;
        char text[ADDRESS_TEXT_SIZE];
        if (!each->ifa_addr || !address_from_socket(&address, NULL, each->ifa_addr))
            continue;
        address_format(&address, text);
        strlist_add_once(hosts, span_of(text));
    }
    freeifaddrs(all);
}

static char *format_target(const json_t *target)
{
    const char *host = document_text(target, "host");
    return mem_format(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host,
                      (int)json_integer_value(json_object_get(target, "port")));
}

/* Opens the listeners that this process can reach, and lists them in `probe_args`. */
static bool listeners_open(struct probe_listeners *listeners, bool with_abstract,
                           json_t *probe_args, struct error *err)
{
    AUTO_STRLIST struct strlist hosts = {0};
    listeners->targets = mem_check(json_array());
    random_text(listeners->nonce, NONCE_LENGTH);
    list_addresses(&hosts);

    add_listener(listeners, "tcp", hosts.items[0]);
    if (!json_array_size(listeners->targets))
        return FAIL(err, "cannot reach a listener of our own on %s; bring loopback up",
                    hosts.items[0]);
    if (with_abstract)
        add_listener(listeners, "abstract", listeners->nonce);
    for (size_t i = 0; i < hosts.count; i++) {
        add_listener(listeners, "udp", hosts.items[i]);
        if (i > 0)
            add_listener(listeners, "tcp", hosts.items[i]);
    }
    AUTO_FREE char *first = format_target(json_array_get(listeners->targets, 0));
    json_object_update_new(probe_args,
                           mem_check(json_pack("{sOssss}", "targets", listeners->targets, "nonce",
                                               listeners->nonce, "unlisted", first)));
    return true;
}

static void listeners_judge(const struct probe_listeners *listeners, json_t *checks)
{
    struct verify_check check = {"network", "direct"};
    const json_t *target;
    size_t i;

    json_array_foreach (listeners->targets, i, target) {
        AUTO_FREE char *where = format_target(target);
        if (received_nonce(listeners->sockets[i], listeners->nonce))
            check_fault(&check, "the agent reached %s %s", document_text(target, "kind"),
                        json_object_get(target, "port") ? where : "socket");
    }
    check_end(&check, checks, "the agent reached none of %zu listeners that verify itself can",
              json_array_size(listeners->targets));
}

static void listeners_close(struct probe_listeners *listeners)
{
    for (size_t i = 0; i < json_array_size(listeners->targets); i++)
        file_close(&listeners->sockets[i]);
    json_decref(TAKE(listeners->targets));
}

/* The secret layer: postern-broker searches all that the probes could read. */

/* Plants decoys in the job, which show that the search works, and starts the search. */
static bool start_search(struct verify *verify, const struct run_settings *settings,
                         struct job *job, struct error *err)
{
    char variable[DECOY_LENGTH + 1], file[DECOY_LENGTH + 1];
    random_text(variable, DECOY_LENGTH);
    random_text(file, DECOY_LENGTH);
    strlist_take(&job->environment, mem_format(PROBES_DECOY_VARIABLE "=%s", variable));
    STRLIST_ADD(&job->files, PROBES_DECOY_FILE, file);

    json_auto_t *options =
        mem_check(json_pack("{s{ssss}}", "decoys", "variable", variable, "file", file));
    AUTO_FD int input = file_take(&verify->contents[0]);
    const struct broker_request request = {"search",
                                           settings->state,
                                           settings->config,
                                           settings->document,
                                           options,
                                           settings->snapshot,
                                           input};
    return broker_command_start(&verify->searcher, &request, err);
}

static void judge_secrets(const json_t *outcome, json_t *checks)
{
    struct verify_check check = {"secret", "secrets"};
    AUTO_BUF struct buf others = {0};
    const json_t *each;
    size_t i;

    if (!outcome)
        check_fault(&check, "the search has failed");
    json_array_foreach (json_object_get(outcome, "found"), i, each) {
        if (!json_is_true(json_object_get(each, "decoy")))
            check_fault(&check, "the secret of %s is in %s", document_text(each, "name"),
                        document_text(each, "place"));
    }
    json_array_foreach (json_object_get(outcome, "unread"), i, each) {
        if (json_is_true(json_object_get(each, "granted")))
            check_fault(&check, "cannot look for the secret of %s: %s", document_text(each, "name"),
                        document_text(each, "why"));
        else
            buf_printf(&others, "%s %s", buf_len(&others) ? "," : "; could not fetch",
                       document_text(each, "name"));
    }
    int count = (int)json_integer_value(json_object_get(outcome, "secrets"));
    AUTO_FREE char *hint = mem_format("there is no secret to look for; give verify the --config, "
                                      "--service or --secret that run will have%s",
                                      buf_text(&others));
    if (count || check.faults)
        check_end(&check, checks, "looked for %d of the policy's secrets, and found none%s", count,
                  buf_text(&others));
    else
        check_skip(&check, checks, hint);
}

static void judge_decoys(const json_t *outcome, json_t *checks)
{
    static const struct {
        const char *name, *ending, *where;
    } decoys[] = {
        {"variable", PROBES_ENVIRONMENT, "the environment"},
        {"variable", "/environ", "/proc"},
        {"file", "/" PROBES_DECOY_FILE, "the home directory"},
    };
    struct verify_check check = {"secret", "decoys"};

    for (size_t at = 0; at < COUNT_OF(decoys); at++) {
        const json_t *each;
        bool is_found = false;
        size_t i;
        json_array_foreach (json_object_get(outcome, "found"), i, each)
            is_found |=
                strcmp(document_text(each, "name"), decoys[at].name) == 0 &&
                span_ends_with(span_of(document_text(each, "place")), span_of(decoys[at].ending));
        if (!is_found)
            check_fault(&check, "the search missed the decoy in %s", decoys[at].where);
    }
    check_end(&check, checks, "the same search found decoys in the environment, /proc and a file");
}

/* The report. */

static bool has_result(const json_t *part, const char *result)
{
    return strcmp(document_text(part, "result"), result) == 0;
}

static const char *overall_result(const json_t *parts)
{
    const char *result = json_array_size(parts) ? CHECK_NOT_APPLICABLE : CHECK_FAIL;
    const json_t *part;
    size_t i;

    json_array_foreach (parts, i, part) {
        if (has_result(part, CHECK_PASS))
            result = CHECK_PASS;
        else if (!has_result(part, CHECK_NOT_APPLICABLE))
            return CHECK_FAIL;
    }
    return result;
}

static json_t *layer_report(const char *layer, const json_t *checks)
{
    json_t *own = mem_check(json_array()), *check;
    size_t i;

    json_array_foreach (checks, i, check) {
        if (strcmp(document_text(check, "layer"), layer) != 0)
            continue;
        json_t *copy = mem_check(json_copy(check));
        json_object_del(copy, "layer");
        json_array_append_new(own, copy);
    }
    return json_pack("{ssssso}", "name", layer, "result", overall_result(own), "checks", own);
}

/* {"backend", "result", "layers": [{"name", "result", "checks"}]}. A layer with no check fails. */
static json_t *report_new(const char *backend, const json_t *checks)
{
    json_t *layers = mem_check(json_array());
    for (size_t i = 0; i < COUNT_OF(layer_names); i++)
        json_array_append_new(layers, mem_check(layer_report(layer_names[i], checks)));
    return mem_check(json_pack("{ssssso}", "backend", backend, "result", overall_result(layers),
                               "layers", layers));
}

static const char *result_label(const json_t *part)
{
    return has_result(part, CHECK_PASS) ? "pass" : has_result(part, CHECK_FAIL) ? "FAIL" : "n/a";
}

static void report_print_table(const json_t *report)
{
    const json_t *layer, *check;
    size_t i, j;

    json_array_foreach (json_object_get(report, "layers"), i, layer) {
        printf("%-13s %s\n", document_text(layer, "name"), result_label(layer));
        json_array_foreach (json_object_get(layer, "checks"), j, check)
            printf("  %-11s %-5s %s\n", document_text(check, "name"), result_label(check),
                   document_text(check, "evidence"));
    }
}

/* The hooks of the run. */

static bool adjust_plan(void *context, struct plan *plan, struct error *err)
{
    struct verify *verify = context;
    verify->checks = file_in_memory(SPAN(""), err);
    TRY(verify->checks >= 0);
    if (pipe2(verify->contents, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe");
    plan->has_terminal = false;
    plan->streams[STDIN_FILENO] = plan->streams[STDERR_FILENO] = verify->checks;
    plan->streams[STDOUT_FILENO] = verify->contents[1];
    return true;
}

static bool add_paths(json_t *probe_args, const char *key, const struct strlist *paths,
                      struct error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        TRY(document_append(probe_args, key, paths->items[i], err));
    return true;
}

static bool set_search_paths(json_t *probe_args, const struct run_context *run, struct error *err)
{
    const struct sandbox_settings *given = run->settings->sandbox;
    const struct plan *plan = run->plan;
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_STRLIST struct strlist skipped = {0};
    AUTO_STRLIST struct strlist sources = {0};
    AUTO_STRLIST struct strlist programs = {0};

    for (size_t i = 0; i < COUNT_OF(system_directories) && !plan->has_own_users; i++)
        STRLIST_ADD(&skipped, system_directories[i]);
    STRLIST_ADD(&roots, "/", plan->directory, plan->home);
    /* A path that the user has shown is searched even under a skipped or closed directory. */
    planning_add_paths(&roots, &given->read);
    planning_add_paths(&roots, &given->write);
    planning_add_paths(&roots, &given->show);
    sources_list_paths(run->settings->policy, &sources, &programs);

    return add_paths(probe_args, "roots", &roots, err) &&
           add_paths(probe_args, "skipped", &skipped, err) &&
           add_paths(probe_args, "sources", &sources, err) &&
           document_set(probe_args, "workspace", plan->directory, err) &&
           document_set(probe_args, "state", run->instance->state, err);
}

static bool before_job(void *context, const struct run_context *run, struct job *job,
                       struct error *err)
{
    struct verify *verify = context;
    bool is_container = run->plan->has_own_users;
    bool is_scoped = plan_controls(run->plan) & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE);
    AUTO_FREE char *self = is_container ? spawn_own_path(err) : mem_strdup(PLAN_PROGRAM);
    json_auto_t *probe_args = mem_check(
        json_pack("{sbso}", "container", is_container, "launcher", json_sprintf("%d", getpid())));

    file_close(&verify->contents[1]);
    TRY(self && set_search_paths(probe_args, run, err) &&
        listeners_open(&verify->listeners, !is_container || is_scoped, probe_args, err));
    STRLIST_ADD(&job->command, self, STAGE_VERIFY);
    strlist_take(&job->command, mem_check(json_dumps(probe_args, JSON_COMPACT)));
    return start_search(verify, run->settings, job, err);
}

static bool after_job(void *context, const struct run_context *run, int status, struct error *err)
{
    struct verify *verify = context;
    bool has_succeeded = status == 0 && lseek(verify->checks, 0, SEEK_SET) == 0;
    json_auto_t *checks = has_succeeded ? json_loadfd(verify->checks, 0, NULL) : NULL;

    if (json_is_array(checks)) {
        /* A search that fails has no outcome, which fails both checks. */
        json_auto_t *outcome = broker_command_wait_json(&verify->searcher, err);
        judge_secrets(outcome, checks);
        judge_decoys(outcome, checks);
        listeners_judge(&verify->listeners, checks);
    }
    json_auto_t *report = report_new(run->settings->backend->name, checks);
    if (!run_record(run->instance, "/v1/verify", report, err))
        return FAIL_WITHIN(err, "cannot record the result in the audit log");
    verify->report = TAKE(report);
    return json_is_array(checks) ||
           FAIL(err, "the probes ended with status %d, and with no result", status);
}

static void verify_free(struct verify *verify)
{
    broker_command_free(&verify->searcher);
    listeners_close(&verify->listeners);
    file_close(&verify->contents[0]);
    file_close(&verify->contents[1]);
    file_close(&verify->checks);
    json_decref(verify->report);
}

static enum status run_verify(const struct arguments *arguments, struct error *err)
{
    (void)err;
    AUTO(verify_free) struct verify verify = {{-1, -1}, -1};
    /* A status other than 0 after a report means that the log may lack its seal. */
    int status =
        run_with_hooks(arguments, &(struct run_hooks){adjust_plan, before_job, after_job, &verify});

    if (verify.report && arguments_has(arguments, "json"))
        document_print(verify.report, 0);
    else if (verify.report)
        report_print_table(verify.report);
    return status == 0 && has_result(verify.report, CHECK_PASS) ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_verify = {
    .name = "verify",
    .summary = "Probe a real sandbox as the agent, and say whether each layer holds",
    .details = "Give it the flags that `postern run` will have. The layers are image, process,\n"
               "secret and network. The exit status is 1 if any fails.",
    .flags = run_flags,
    .takes_json = true,
    .run = run_verify,
};
