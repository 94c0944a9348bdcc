#include "audit/retention.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/log_files.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/state.h"
#include "common/work.h"

/* A round follows each rotation. Without one, rounds are at most this far apart. */
#define INTERVAL_MAX (CLOCK_SECOND * 60 * 10)
#define ROUNDS_PER_AGE 8
/* Chains in one round. Each costs a sync, and a stopping instance waits for the round. */
#define REMOVALS_MAX 64

/* The first files of one chain. */
struct removal {
    char *chain;
    uint64_t *files; /* their numbers, rising; none if only the chain's seal is left */
    size_t file_count;
    uint64_t bytes;
    const char *reason; /* the key under `audit:` that demands it */
    bool is_whole;      /* the chain has ended, and has no other file */
    struct buf marker;
};

/* Until a thread of the round has been joined, only that thread may use this. */
struct round {
    const char *logs, *seals, *policy, *own_chain;
    const struct chain_key *private_key;
    struct audit_settings settings;
    struct file_stamp stamp; /* of the policy file, when the settings were read */
    uint64_t own_file;       /* the file that the next record goes to */

    int lock; /* on the directory of seals: one instance prunes at a time */
    struct removal removals[REMOVALS_MAX];
    size_t removal_count;
    bool has_more; /* another round should follow at once */
    bool has_failed;
    struct error err;
};

struct retention {
    struct journal *journal;
    const char *policy;
    char *logs, *seals;
    struct audit_settings settings;
    struct file_stamp stamp;

    enum {
        IDLE,
        SCANNING,
        REMOVING
    } step;
    pthread_t thread;
    struct round round;
    bool is_outdated;   /* the settings have changed since the round began */
    int64_t due;        /* of the next round, on the steady clock */
    uint64_t file;      /* the journal's, when the last round began */
    struct buf records; /* `prune` records that wait for space on a full disk */
    bool has_warned;
};

/* Step 1: the scan. It reads the disk and changes nothing. */

struct candidate {
    const struct audit_chain *chain;
    uint64_t number, size;
    int64_t time; /* of the file's last record */
    bool is_last; /* of the files of an ended chain */
};

struct candidates {
    struct candidate *items;
    size_t count;
    uint64_t size; /* of all, and of the file that is being written once it is full */
};

/* A chain with no seal may be live, or the evidence of tampering, so it is never pruned. */
static bool has_ended(const struct round *round, const struct audit_chain *chain)
{
    AUTO_FREE char *path = chain_seal_path(round->seals, chain->name);
    AUTO_FD int fd = audit_file_open(path);
    return fd >= 0 && !chain_seal_is_held(fd);
}

/* A policy file that has changed may ask to keep more than the round's settings do. */
static bool has_current_settings(const struct round *round)
{
    struct file_stamp now = file_stamp_of(round->policy ?: "");
    return !round->policy || (now.inode && file_stamp_equal(&now, &round->stamp));
}

/* A first record with no "policy" field comes from a version that removed nothing. */
static bool has_same_policy(const struct round *round, const struct audit_chain *chain)
{
    AUTO(audit_lines_free)
    struct audit_lines lines = {chain_file_path(round->logs, chain->name, chain->files[0])};
    AUTO_BUF struct buf field = {0};
    struct span header;
    struct error ignored;

    chain_add_policy(&field, round->policy);
    return audit_lines_next(&lines, &header, &ignored) == AUDIT_LINE &&
           span_search(header, buf_span(&field)) < header.len;
}

/* Empty if the file cannot be read. */
static struct span read_signed_file(const char *path, struct buf *text)
{
    AUTO_FD int fd = audit_file_open(path);
    struct error ignored;
    return fd >= 0 && file_read_fd(fd, CHAIN_SEAL_FILE_MAX, text, &ignored) ? buf_span(text)
                                                                            : SPAN("");
}

/* A seal that names a later file stays: it shows that somebody else removed the chain's end. */
static bool is_sealed_by(const struct round *round, const struct audit_chain *chain, uint64_t file)
{
    AUTO_FREE char *path = chain_seal_path(round->seals, chain->name);
    AUTO_BUF struct buf text = {0};
    struct span contents = read_signed_file(path, &text);
    struct chain_key key = chain_public_key(round->private_key);
    struct chain_seal seal;
    return chain_parse_seal(chain_take_seal(&contents), chain->name, &key, &seal) &&
           seal.file <= file;
}

static void add_candidates(struct candidates *all, const struct round *round,
                           const struct audit_chain *chain, bool is_own)
{
    int64_t time = 0;
    for (size_t i = 0; i < chain->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(round->logs, chain->name, chain->files[i]);
        bool is_last = !is_own && i + 1 == chain->file_count;
        struct stat status;
        if (lstat(path, &status) < 0 || (is_own && chain->files[i] >= round->own_file))
            continue;
        /* Times never fall within a chain, so it loses only its start even if the clock stepped. */
        time = MAX(time, status.st_mtim.tv_sec * CLOCK_SECOND + status.st_mtim.tv_nsec / 1000000);
        *APPEND(all->items, all->count) =
            (struct candidate){chain, chain->files[i], (uint64_t)status.st_size, time, is_last};
        all->size += (uint64_t)status.st_size;
    }
}

static int by_age(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    if (first->time != second->time)
        return first->time < second->time ? -1 : 1;
    if (first->chain != second->chain)
        return first->chain < second->chain ? -1 : 1;
    return (first->number > second->number) - (first->number < second->number);
}

/* Finds or adds the chain's removal. NULL if the round is full. */
static struct removal *removal_of(struct round *round, const struct audit_chain *chain)
{
    for (size_t i = 0; i < round->removal_count; i++) {
        if (strcmp(round->removals[i].chain, chain->name) == 0)
            return &round->removals[i];
    }
    round->has_more = round->removal_count == REMOVALS_MAX;
    if (round->has_more)
        return NULL;
    round->removals[round->removal_count] = (struct removal){mem_strdup(chain->name)};
    return &round->removals[round->removal_count++];
}

static void choose_oldest(struct round *round, struct candidates *all)
{
    const struct audit_settings *settings = &round->settings;
    int64_t now = clock_wall();
    if (all->count)
        qsort(all->items, all->count, sizeof *all->items, by_age);

    for (size_t i = 0; i < all->count; i++) {
        const struct candidate *file = &all->items[i];
        bool is_old = settings->max_age && now - file->time > settings->max_age;
        struct removal *removal =
            is_old || all->size > settings->keep ? removal_of(round, file->chain) : NULL;
        if (!removal)
            return;
        *APPEND(removal->files, removal->file_count) = file->number;
        removal->bytes += file->size;
        removal->reason = is_old ? "max_age" : "keep";
        removal->is_whole = file->is_last && is_sealed_by(round, file->chain, file->number);
        all->size -= file->size;
    }
}

static bool marks_whole_chain(const struct round *round, const struct audit_chain *chain,
                              struct span marker)
{
    struct chain_key key = chain_public_key(round->private_key);
    uint64_t last;
    return chain_parse_marker(marker, chain->name, &key, &last) && is_sealed_by(round, chain, last);
}

/* A crash can come between the removal of a chain's last file and that of its seal. */
static void choose_leftover_seal(struct round *round, const struct audit_chain *chain)
{
    AUTO_FREE char *marker_path = chain_marker_path(round->seals, chain->name);
    AUTO_FREE char *seal_path = chain_seal_path(round->seals, chain->name);
    AUTO_BUF struct buf marker = {0}, seal = {0};
    struct span after_seal = read_signed_file(seal_path, &seal);
    chain_take_seal(&after_seal);

    bool is_pruned = marks_whole_chain(round, chain, after_seal) ||
                     marks_whole_chain(round, chain, read_signed_file(marker_path, &marker));
    struct removal *removal = is_pruned ? removal_of(round, chain) : NULL;
    if (removal)
        removal->is_whole = true;
}

static bool scan(struct round *round, struct error *err)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    struct candidates all = {.size = round->settings.rotate};

    round->lock = open(round->seals, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (round->lock < 0 || flock(round->lock, LOCK_EX | LOCK_NB) < 0) {
        round->has_more = errno == EWOULDBLOCK;
        return round->has_more || FAIL_ERRNO(err, "cannot lock %s", round->seals);
    }
    TRY(audit_list(round->logs, round->seals, NULL, &listing, err));

    bool may_prune_others = has_current_settings(round);
    for (size_t i = 0; i < listing.count; i++) {
        const struct audit_chain *chain = &listing.chains[i];
        bool is_own = strcmp(chain->name, round->own_chain) == 0;
        if (!is_own && !(may_prune_others && has_ended(round, chain)))
            continue;
        if (!is_own && !chain->file_count)
            choose_leftover_seal(round, chain);
        else if (is_own || has_same_policy(round, chain))
            add_candidates(&all, round, chain, is_own);
    }
    choose_oldest(round, &all);
    mem_free(all.items);
    return true;
}

static void *scan_thread(void *context)
{
    struct round *round = context;
    round->has_failed = !scan(round, &round->err);
    if (!round->removal_count)
        file_close(&round->lock);
    return NULL;
}

/* Step 2: the records and the markers. */

static bool write_records(struct retention *self, struct error *err)
{
    TRY(!buf_len(&self->records) || journal_append(self->journal, &self->records, err));
    buf_clear(&self->records);
    return true;
}

/* P6: nothing is removed unrecorded. A full disk only puts the record off until there is space. */
static bool record_removals(struct retention *self, struct error *err)
{
    struct round *round = &self->round;
    size_t earlier = buf_len(&self->records);

    for (size_t i = 0; i < round->removal_count; i++) {
        struct removal *removal = &round->removals[i];
        if (!removal->file_count)
            continue;
        uint64_t last = removal->files[removal->file_count - 1];
        chain_format_marker(&removal->marker, removal->chain, last, round->private_key);
        chain_begin_line(&self->records, "prune");
        buf_printf(&self->records,
                   ",\"chain\":\"%s\",\"first\":%" PRIu64 ",\"last\":%" PRIu64 ",\"bytes\":%" PRIu64
                   ",\"whole\":%s,\"reason\":\"%s\"",
                   removal->chain, removal->files[0], last, removal->bytes,
                   removal->is_whole ? "true" : "false", removal->reason);
        chain_end_line(&self->records);
    }
    if (write_records(self, err))
        return true;
    if (!journal_is_disk_full(self->journal)) {
        buf_truncate(&self->records, earlier);
        return false;
    }
    /* The records must wait until the files have gone, so standard error has the facts first. */
    for (size_t i = 0; i < round->removal_count; i++) {
        const struct removal *removal = &round->removals[i];
        if (!removal->file_count)
            continue;
        uint64_t last = removal->files[removal->file_count - 1];
        log_line("the disk is full; removing files %" PRIu64 " to %" PRIu64
                 " of the audit chain %s, as audit.%s says",
                 removal->files[0], last, removal->chain, removal->reason);
        if (strcmp(removal->chain, round->own_chain) == 0)
            journal_release(self->journal, last);
    }
    return true;
}

/* Step 3: the removal. */

static bool remove_file(const char *path, struct error *err)
{
    return unlink(path) == 0 || errno == ENOENT || FAIL_ERRNO(err, "cannot remove %s", path);
}

/* The seal's file has space left in its block, so this works on a full disk. */
static bool append_to_seal(const char *path, struct span marker, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    AUTO_BUF struct buf text = {0};
    if (fd < 0 || !file_read_fd(fd, CHAIN_SEAL_FILE_MAX, &text, err))
        return FAIL_ERRNO(err, "cannot read %s", path);

    struct span contents = buf_span(&text);
    off_t end = (off_t)chain_take_seal(&contents).len;
    if (lseek(fd, end, SEEK_SET) < 0 || !file_write_fd(fd, marker, err) || fdatasync(fd) < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    return true;
}

static bool remove_files(const struct round *round, const struct removal *removal,
                         struct error *err)
{
    AUTO_FREE char *marker_path = chain_marker_path(round->seals, removal->chain);
    AUTO_FREE char *seal_path = chain_seal_path(round->seals, removal->chain);
    struct span marker = buf_span(&removal->marker);

    if (removal->file_count && !file_replace(marker_path, marker, 0600, err))
        TRY(file_is_disk_full(errno) && append_to_seal(seal_path, marker, err));
    for (size_t i = 0; i < removal->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(round->logs, removal->chain, removal->files[i]);
        TRY(remove_file(path, err));
    }
    return !removal->is_whole || (remove_file(seal_path, err) && remove_file(marker_path, err));
}

static void *removal_thread(void *context)
{
    struct round *round = context;
    for (size_t i = 0; i < round->removal_count; i++)
        round->has_failed |= !remove_files(round, &round->removals[i], &round->err);
    file_close(&round->lock);
    return NULL;
}

/* The rounds. */

static void end_round(struct retention *self)
{
    struct round *round = &self->round;
    if (round->has_failed && !self->has_warned)
        log_line("cannot prune the audit log, which may outgrow audit.keep: %s", round->err.text);
    self->has_warned = round->has_failed;
    if (round->has_more && !round->has_failed)
        self->due = 0;

    for (size_t i = 0; i < round->removal_count; i++) {
        mem_free(round->removals[i].chain);
        mem_free(round->removals[i].files);
        buf_free(&round->removals[i].marker);
    }
    file_close(&round->lock);
    self->step = IDLE;
}

static void start_step(struct retention *self, int step, void *(*run)(void *))
{
    self->step = step;
    int failure = thread_start(&self->thread, run, &self->round);
    if (!failure)
        return;
    self->round.has_failed = true;
    error_format(&self->round.err, "cannot start a thread: %s", strerror(failure));
    end_round(self);
}

static void begin_round(struct retention *self)
{
    int64_t max_age = self->settings.max_age;
    self->due = clock_steady() + MIN(max_age ? max_age / ROUNDS_PER_AGE : INT64_MAX, INTERVAL_MAX);
    self->file = journal_file(self->journal);
    if (!max_age && self->settings.keep == UINT64_MAX)
        return;
    self->round = (struct round){
        self->logs,
        self->seals,
        self->policy,
        journal_chain(self->journal),
        journal_key(self->journal),
        self->settings,
        self->stamp,
        self->file,
        .lock = -1,
    };
    self->is_outdated = false;
    start_step(self, SCANNING, scan_thread);
}

static void after_thread(struct retention *self)
{
    struct round *round = &self->round;
    if (self->step == SCANNING && round->removal_count && !self->is_outdated) {
        round->has_failed = !record_removals(self, &round->err);
        if (!round->has_failed) {
            start_step(self, REMOVING, removal_thread);
            return;
        }
    }
    end_round(self);
}

static void finish_round(struct retention *self)
{
    struct error ignored;
    while (self->step != IDLE) {
        pthread_join(self->thread, NULL);
        after_thread(self);
    }
    write_records(self, &ignored);
}

struct retention *retention_new(const char *state, struct journal *journal, const char *policy)
{
    struct retention *self = NEW(struct retention);
    *self = (struct retention){journal,
                               policy,
                               state_path(state, STATE_AUDIT),
                               state_path(state, CHAIN_SEALS),
                               .settings.keep = UINT64_MAX,
                               .due = INT64_MAX,
                               .file = journal_file(journal)};
    return self;
}

void retention_tick(struct retention *self)
{
    struct error ignored;
    if (self->step != IDLE && pthread_tryjoin_np(self->thread, NULL) == 0)
        after_thread(self);
    write_records(self, &ignored);
    if (self->step == IDLE &&
        (clock_steady() >= self->due || self->file != journal_file(self->journal)))
        begin_round(self);
}

void retention_configure(struct retention *self, const struct audit_settings *settings,
                         struct file_stamp stamp)
{
    /* On a full disk no request can be served, and the start or the reload may need the space. */
    bool waits = journal_is_disk_full(self->journal);

    self->settings = *settings;
    self->stamp = stamp;
    self->is_outdated = true;
    if (waits)
        finish_round(self);
    self->due = 0;
    if (self->step == IDLE)
        begin_round(self);
    if (waits)
        finish_round(self);
}

void retention_close(struct retention *self)
{
    finish_round(self);
    buf_free(&self->records);
    mem_free(self->logs);
    mem_free(self->seals);
    mem_free(self);
}
