/* The tracer for llama.cpp, loaded with LD_PRELOAD. It needs no headers, so one copy serves every version.
 *
 * Sites are named after the weight that an operator reads, since the names and the order of other nodes differ between
 * versions and settings. Stopping only at those also leaves most fused kernels as they are.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* As ggml has laid it out since November 2024. `start` checks that. */
struct tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int32_t op, op_params[16], flags;
    struct tensor *src[10], *view_src;
    size_t view_offs;
    void *data;
    char name[64];
};
enum { F32 = 0, I32 = 26, MOST_SITES = 8192 };

/* In `recording`, each is followed by its floats. */
struct header { uint64_t step, bytes; char site[176]; };
struct entry { struct header header; off_t offset; bool used; };
struct site { struct tensor *node; char site[176], name[64], operators[160]; };

static int (*n_nodes)(void *);
static struct tensor *(*node_at)(void *, int);
static const char *(*name_of)(const struct tensor *), *(*op_of)(const struct tensor *), *(*buffer_name)(void *);
static size_t (*bytes_of)(const struct tensor *);
static bool (*is_contiguous)(const struct tensor *);
static void (*get)(const struct tensor *, void *, size_t, size_t), (*set)(struct tensor *, const void *, size_t, size_t);
static void (*set_callback)(void *, bool (*)(struct tensor *, bool, void *), void *);

static struct site sites[MOST_SITES];
static struct entry *entries;
static size_t site_count, entry_count, first_entry, room;
static uint64_t step;
static long steps = -1;
static int recording;
static FILE *errors;
static bool records, grafts;

static int open_in_folder(const char *name, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("BISECT_TRACE_FOLDER"), name);
    return open(path, flags | O_CREAT | O_CLOEXEC, 0644);
}

/* A program that loads ggml for itself, as Python's bindings do, keeps its symbols from the rest of the process. */
static void *find(const char *name) {
    void *found = dlsym(RTLD_NEXT, name), *library;
    if (!found && ((library = dlopen("libggml-base.so.0", RTLD_LAZY | RTLD_NOLOAD)) ||
                   (library = dlopen("libggml-base.so", RTLD_LAZY | RTLD_NOLOAD))))
        found = dlsym(library, name);
    return found;
}

static bool start(void *graph) {
#define FIND(pointer, name) (*(void **)&pointer = find("ggml_" name))
    if (!(FIND(n_nodes, "graph_n_nodes") && FIND(node_at, "graph_node") && FIND(name_of, "get_name") &&
          FIND(op_of, "op_desc") && FIND(buffer_name, "backend_buffer_name") && FIND(bytes_of, "nbytes") &&
          FIND(is_contiguous, "is_contiguous") && FIND(get, "backend_tensor_get") && FIND(set, "backend_tensor_set") &&
          FIND(set_callback, "backend_sched_set_eval_callback")))
        return false;
    if (!n_nodes(graph) || name_of(node_at(graph, 0)) != node_at(graph, 0)->name) return false;
    records = !strcmp(getenv("BISECT_TRACE"), "record");
    grafts = !strcmp(getenv("BISECT_TRACE"), "graft");
    room = strtoull(getenv("BISECT_TRACE_LIMIT"), NULL, 10);
    recording = open_in_folder("recording", records ? O_WRONLY | O_APPEND : O_RDONLY);
    errors = fdopen(open_in_folder("errors", O_WRONLY | O_APPEND), "a");
    struct header header;
    for (off_t at = 0; !records && pread(recording, &header, sizeof header, at) == sizeof header; at += header.bytes) {
        if (entry_count % 4096 == 0) entries = realloc(entries, (entry_count + 4096) * sizeof *entries);
        entries[entry_count++] = (struct entry){header, at += sizeof header, false};
    }
    return recording >= 0 && errors;
}

/* A weight that was copied to another device is called "CUDA0#blk.0.attn_q.weight#0". */
static bool weight_name(const struct tensor *tensor, char *name) {
    const char *end = tensor ? strstr(tensor->name, ".weight") : NULL;
    if (!end || (end[7] && end[7] != '#')) return false;
    const char *mark = strchr(tensor->name, '#'), *first = mark && mark < end ? mark + 1 : tensor->name;
    snprintf(name, 64, "%.*s", (int)(end + 7 - first), first);
    return true;
}

static bool is(const struct tensor *node, const char *operators) {
    char spaced[64];
    snprintf(spaced, sizeof spaced, " %s ", op_of(node));
    return strstr(operators, spaced);
}

static void add_site(struct tensor *node, const char *side, const char *weight, const char *operators) {
    for (size_t index = site_count; index-- > 0;)
        if (sites[index].node == node) return;
    if (site_count == MOST_SITES || node->type != F32 || !is_contiguous(node)) return;
    struct site *site = &sites[site_count++];
    site->node = node;
    snprintf(site->site, sizeof site->site, "%s of %s", side, weight);
    snprintf(site->name, sizeof site->name, "%s", weight);
    snprintf(site->operators, sizeof site->operators, "%s", operators);
}

/* A step is known by its tokens and those before them, so a graph that only one of the runs computes upsets nothing. */
static void identify_step(const struct tensor *tokens) {
    size_t bytes = bytes_of(tokens);
    unsigned char *data = malloc(bytes);
    get(tokens, data, 0, bytes);
    if (bytes > sizeof(int32_t)) step = 0;
    for (size_t index = 0; index < bytes; index++) step = (step ^ data[index]) * 1099511628211u + 1;
    free(data);
}

static int is_wanted(const char *site) {
    char *patterns = strdup(getenv("BISECT_TRACE_SITES")), *rest = patterns, *pattern;
    while ((pattern = strsep(&rest, "|")) && fnmatch(pattern, site, 0)) {}
    int matches = pattern != NULL;
    free(patterns);
    return matches;
}

static void find_sites(void *graph) {
    char weight[64], since[160] = "";  /* the operators without weights since the last input */
    bool identified = false;
    site_count = 0;
    for (int index = 0; index < n_nodes(graph); index++) {
        struct tensor *node = node_at(graph, index), *input = NULL;
        if (is(node, " MUL_MAT MUL_MAT_ID GET_ROWS ") && weight_name(node->src[0], weight)) {
            if (!is(node, " GET_ROWS ")) input = node->src[1];
            else if (!identified && (identified = node->src[1]->type == I32)) identify_step(node->src[1]);
        } else if (is(node, " MUL ") && weight_name(node->src[1], weight)) {
            if (is(node->src[0], " RMS_NORM NORM ")) input = node->src[0]->src[0];
        } else {
            size_t used = strlen(since);
            if (!is(node, " NONE VIEW RESHAPE PERMUTE TRANSPOSE CONT RMS_NORM NORM ") && !strstr(since, op_of(node)))
                snprintf(since + used, sizeof since - used, "%s%s", used ? ", " : "", op_of(node));
            continue;
        }
        size_t before = site_count;
        if (input) add_site(input, "input", weight, *since ? since : op_of(input));
        if (site_count > before) *since = 0;
        add_site(node, "output", weight, op_of(input && is(node, " MUL ") ? node->src[0] : node));
    }
    size_t kept = 0;
    for (size_t index = 0; index < site_count; index++)
        if (is_wanted(sites[index].site)) sites[kept++] = sites[index];
    site_count = kept;
}

static void compare(const struct site *site, const float *good, const float *own, size_t count) {
    size_t width = site->node->ne[0], rows = count / width;
    double error = 0, largest = 0;
    bool not_finite = false;
    for (size_t row = 0; row < rows; row++) {
        double apart = 0, size = 0;
        for (size_t index = row * width; index < (row + 1) * width; index++) {
            if (!isfinite(good[index])) continue;
            largest = fmax(largest, fabs(good[index]));
            size += (double)good[index] * good[index];
            if (isfinite(own[index])) apart += pow((double)own[index] - good[index], 2);
            else not_finite = true;
        }
        error += sqrt(apart / fmax(size, 1e-20)) / rows;
    }
    void *buffer = site->node->view_src ? site->node->view_src->buffer : site->node->buffer;
    fprintf(errors, "%ld\t%s\t%s\t%s\t%s\t%g\t%d\t%g\n", steps, site->site, site->name, site->operators,
            buffer_name(buffer), error, not_finite, largest);
    fflush(errors);
}

static bool visit(struct tensor *node, bool asks, void *unused) {
    (void)unused;
    struct site *site = sites;
    while (site < sites + site_count && site->node != node) site++;
    if (asks || site == sites + site_count) return !asks || site < sites + site_count;
    size_t bytes = bytes_of(node);
    if (!bytes) return true;
    float *own = malloc(bytes);
    get(node, own, 0, bytes);
    if (records) {
        struct header header = {step, bytes, ""};
        strcpy(header.site, site->site);
        room = room > bytes + sizeof header ? room - bytes - sizeof header : 0;
        if (room && writev(recording, (struct iovec[]){{&header, sizeof header}, {own, bytes}}, 2) < 0) room = 0;
    }
    for (size_t index = first_entry; index < entry_count && entries[index].header.step == step; index++) {
        struct entry *entry = &entries[index];
        if (entry->used || strcmp(entry->header.site, site->site)) continue;
        entry->used = true;
        float *good = malloc(bytes);
        if (entry->header.bytes == bytes && pread(recording, good, bytes, entry->offset) == (ssize_t)bytes) {
            compare(site, good, own, bytes / sizeof(float));
            if (grafts) set(node, good, 0, bytes);
        }
        free(good);
        break;
    }
    free(own);
    return true;
}

int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
    static int (*compute)(void *, void *);
    static bool works;
    if (!compute) {
        *(void **)&compute = find("ggml_backend_sched_graph_compute_async");
        works = getenv("BISECT_TRACE") && start(graph);
    }
    if (works) {
        steps++;
        find_sites(graph);
        first_entry = 0;
        while (first_entry < entry_count && (entries[first_entry].used || entries[first_entry].header.step != step))
            first_entry++;
        set_callback(scheduler, (records ? room > 0 : first_entry < entry_count) ? visit : NULL, NULL);
    }
    int status = compute(scheduler, graph);
    for (size_t index = first_entry; works && index < entry_count && entries[index].header.step == step; index++)
        entries[index].used = true;
    return status;
}
