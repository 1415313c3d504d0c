/* Each thread has a first-level cache. What those evict goes on one stack, in order of last use, whose depth is the
 * reuse distance. A write makes all other copies of its line stale, and the next to use it has it transferred. */
#include "tracer.h"

#define SETS 64
#define WAYS 8
#define FIRST_LEVEL_LINES (SETS * WAYS)
#define OWN_BITS 20 /* a core's own caches hold a line for about this many bytes of other misses */
#define PAGE_LINES (1 << (PAGE_BITS - LINE_BITS))
#define EVICTIONS_AN_ERA 64
#define ERAS (1 << 24)
#define FOLLOWED 1000 /* contended accesses, after which all of a site's are noted, to show how its data are laid out */

enum { STREAMED, STRIDED, SCATTERED };

typedef struct {
    ULong written;    /* a bit for each byte, since the writer took the line */
    ULong seen;       /* a bit for each thread that has had this version, modulo 64 */
    UInt version;
    UInt written_at;  /* by the writer's count of misses */
    UInt era;         /* of its place on the stack, or 0 */
    UShort writer;
    Bool is_used : 1, is_shared : 1;
    Bool is_in_doubt : 1; /* its last transfer counts as false sharing */
} Line;

typedef struct Page {
    struct Page *next;
    UWord number;
    ThreadId toucher;
    Line lines[PAGE_LINES];
} Page;

typedef struct {
    Addr number;
    Line *line;
    Page *page;
    Tally *doubt;     /* the transfer that brought it, for as long as that counts as false sharing */
    ULong foreign;    /* the bytes that would make it true */
    UInt version;
} Copy;

typedef struct {
    Copy sets[SETS][WAYS];
    ULong used[SETS][WAYS], clock;
    UInt misses;
} Cache;

static VgHashTable *pages;
static Cache **caches;
static UInt by_era[ERAS]; /* a Fenwick tree of how many lines each era has on the stack */
static UInt era = 1, stacked;
static ULong evictions;

void open_caches(void)
{
    pages = VG_(HT_construct)("pages");
    caches = NEW(VG_N_THREADS, Cache *);
}

static void change_stack(UInt at, Int by)
{
    for (stacked += by; at < ERAS; at += at & -at)
        by_era[at] += by;
}

static void push(Line *line)
{
    if (line->era)
        change_stack(line->era, -1);
    if (++evictions % EVICTIONS_AN_ERA == 0 && era < ERAS - 1)
        era++;
    change_stack(line->era = era, 1);
}

/* Takes it off the stack. The answer is the power of two of the bytes that a cache needs to have kept it. */
static UInt reuse_bits(Line *line)
{
    ULong depth = 0;
    if (line->era) {
        depth = stacked;
        for (UInt at = line->era; at; at &= at - 1)
            depth -= by_era[at];
        change_stack(line->era, -1);
        line->era = 0;
    }
    return line->is_used ? LINE_BITS + 64 - __builtin_clzll(FIRST_LEVEL_LINES + depth) : 0;
}

static Page *page_at(Addr address)
{
    Page *page = VG_(HT_lookup)(pages, address >> PAGE_BITS);
    if (!page) {
        (page = NEW(1, Page))->number = address >> PAGE_BITS;
        VG_(HT_add_node)(pages, page);
    }
    return page;
}

/* Linux gives a page its memory at the first write. */
static void touch(Page *page, ThreadId thread, Site *site, Addr address)
{
    page->toucher = thread;
    tally(PAGES, number_of(block_at(address, site)->object), site->number, thread, 0)->count++;
}

void touch_pages(ThreadId thread, Site *site, Addr start, SizeT size)
{
    for (Addr at = start; at < start + size; at = (at | ((1 << PAGE_BITS) - 1)) + 1)
        if (!page_at(at)->toucher)
            touch(page_at(at), thread, site, at);
}

static void forget(Page *page)
{
    page->toucher = 0;
    for (Line *line = page->lines; line < page->lines + PAGE_LINES; line++) {
        if (line->era)
            change_stack(line->era, -1);
        *line = (Line){.version = line->version + 1};
    }
}

/* A mapping can be far larger than all the memory that was ever used. */
void forget_pages(Addr start, SizeT size)
{
    UWord first = start >> PAGE_BITS, count = size >> PAGE_BITS;
    Page *page;
    if (count > VG_(HT_count_nodes)(pages)) {
        for (VG_(HT_ResetIter)(pages); (page = VG_(HT_Next)(pages));)
            if (page->number - first < count)
                forget(page);
    } else {
        while (count--)
            if ((page = VG_(HT_lookup)(pages, first + count)))
                forget(page);
    }
}

static Copy *find(Cache *cache, Addr number)
{
    for (Copy *copy = cache->sets[number % SETS], *end = copy + WAYS; copy < end; copy++)
        if (copy->number == number)
            return copy;
    return NULL;
}

/* A processor fetches the next line ahead of time, so such a miss costs little. */
static UInt pattern_of(Cache *cache, Site *site, Addr number)
{
    Word stride = number - site->missed_line, before = site->stride;
    site->missed_line = number;
    site->stride = stride;
    if (find(cache, number - 1) || find(cache, number + 1))
        return STREAMED;
    return stride - before >= -1 && stride - before <= 1 ? STRIDED : SCATTERED;
}

static Copy *make_room(Cache *cache, Addr address)
{
    Addr number = address >> LINE_BITS;
    UInt oldest = 0;
    for (UInt way = 1; way < WAYS; way++)
        if (cache->used[number % SETS][way] < cache->used[number % SETS][oldest])
            oldest = way;
    Copy *copy = &cache->sets[number % SETS][oldest];
    if (copy->line)
        push(copy->line);
    Page *page = page_at(address);
    *copy = (Copy){.number = number, .page = page, .line = &page->lines[number % PAGE_LINES]};
    return copy;
}

static void fetch(Copy *copy, ThreadId thread, Site *site, Addr address)
{
    Line *line = copy->line;
    Cache *cache = caches[thread];
    UInt object = number_of(block_at(address, site)->object), distance = reuse_bits(line);
    Bool is_news = line->writer && line->writer != thread && !(line->seen >> thread % 64 & 1);
    copy->doubt = NULL;
    if (is_news && caches[line->writer]->misses - line->written_at < 1 << (OWN_BITS - LINE_BITS)) {
        (copy->doubt = tally(TRANSFERS, object, site->number, line->writer, thread))->other++;
        copy->foreign = line->written;
    } else {
        cache->misses++;
        tally(MISSES, object, site->number, distance, pattern_of(cache, site, copy->number))->count++;
        if (copy->page->toucher && distance > OWN_BITS)
            tally(FAR, object, copy->page->toucher, thread, 0)->count++;
    }
    line->is_used = True;
    line->is_in_doubt = copy->doubt != NULL;
    line->is_shared |= line->writer != thread;
    line->seen |= 1ULL << thread % 64;
    copy->version = line->version;
}

static void note_use(ThreadId thread, Site *site, Addr address, SizeT size, Bool writes, Bool is_contended)
{
    const Block *block = block_at(address, site);
    Tally *use = tally(USES, number_of(block->object), site->number, thread, writes);
    use->count += is_contended;
    site->contended += is_contended;
    if (!use->high)
        use->base = block->start, use->low = address;
    if (use->base == block->start)
        use->low = VG_MIN(use->low, address), use->high = VG_MAX(use->high, address + size);
}

static void use_line(ThreadId thread, Site *site, Addr address, SizeT size, Bool writes)
{
    Cache *cache = caches[thread];
    Copy *copy = find(cache, address >> LINE_BITS);
    if (!copy)
        fetch(copy = make_room(cache, address), thread, site, address);
    else if (copy->version != copy->line->version)
        fetch(copy, thread, site, address);
    (&cache->used[0][0])[copy - &cache->sets[0][0]] = ++cache->clock;

    Line *line = copy->line;
    ULong bytes = ~0ULL >> (64 - size) << address % 64;
    if (copy->doubt && bytes & copy->foreign) {
        copy->doubt->other--;
        copy->doubt->count++;
        copy->doubt = NULL;
        line->is_in_doubt = False;
    }
    Bool is_contended = copy->doubt || (writes && line->is_shared && line->is_in_doubt);
    if (is_contended || site->contended > FOLLOWED)
        note_use(thread, site, address, size, writes, is_contended);
    if (!writes)
        return;
    if (line->writer != thread || line->is_shared) {
        copy->version = ++line->version;
        line->writer = thread;
        line->seen = 1ULL << thread % 64;
        line->written = line->is_shared = 0;
    }
    line->written |= bytes;
    line->written_at = cache->misses;
    if (!copy->page->toucher)
        touch(copy->page, thread, site, address);
}

void use_memory(ThreadId thread, Site *site, Addr address, SizeT size, Bool writes)
{
    if (!caches[thread])
        caches[thread] = NEW(1, Cache);
    for (SizeT part; size && address >> PAGE_BITS; address += part, size -= part) /* page 0 is about to fault */
        use_line(thread, site, address, part = VG_MIN(size, 64 - address % 64), writes);
}
