/* Valgrind runs one thread at a time, for so long that a line would hardly ever change hands. So each thread's
 * accesses are only recorded. Once all have had a turn, their records are replayed side by side, at equal rates of
 * instructions. They are also replayed before one thread starts or wakes another, which keeps cause before effect. */
#include "tracer.h"

#include "pub_tool_machine.h"
#include "pub_tool_options.h"
#include "pub_tool_seqmatch.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"
#include "requests.h"

#define BLOCK_STEPS 8     /* Valgrind's turn is 100,000 blocks, whose events must fit in the record */
#define MOST_EVENTS (1 << 21)
#define EVENTS_ALONE 1024 /* with one thread, there is nothing to wait for */
#define TENURE 128        /* instructions, on average, that a core gets through before another can take a line */
#define ATOMIC_STEPS 64   /* what an atomic instruction takes, in plain ones */

enum { READ, WRITE, ALLOCATE };

typedef struct {
    Addr address;
    void *subject; /* a site, or for an allocation its object */
    ULong size : 40, kind : 2, steps : 22;
} Event;

typedef struct {
    Event *events;
    UInt count, replayed;
    Long credit;
    Site *last_call;
} Thread;

static const HChar *folder = ".";
static Thread *threads;
static ThreadId running, highest;
static UInt living;
static ULong steps, steps_recorded;
static Site *last_call; /* in the program's own code, which answers for what the system's libraries do */

static void replay_event(ThreadId id, const Event *event)
{
    if (event->kind == ALLOCATE)
        add_block(event->address, event->size, event->subject);
    else
        use_memory(id, event->subject, event->address, event->size, event->kind);
}

static void replay(void)
{
    static UInt seed;
    ThreadId waiting[highest + 1], count = 0;
    for (ThreadId id = 1; id <= highest; id++)
        if (threads[id].count)
            waiting[count++] = id;
    for (UInt at = 0; count; at = at < count ? at : 0) {
        Thread *thread = &threads[waiting[at]];
        thread->credit += count > 1 ? 1 + (VG_(random)(&seed) >> 16) % (2 * TENURE) : 1L << 60;
        for (Event *event; thread->replayed < thread->count; thread->replayed++, thread->credit -= event->steps) {
            if ((event = &thread->events[thread->replayed])->steps > thread->credit)
                break;
            replay_event(waiting[at], event);
        }
        if (thread->replayed < thread->count) {
            at++;
        } else {
            thread->count = thread->replayed = thread->credit = 0;
            waiting[at] = waiting[--count];
        }
    }
}

static void record(Addr address, void *subject, UWord size, UWord kind)
{
    Thread *thread = &threads[running];
    ULong since = VG_MIN(steps - steps_recorded, (1 << 22) - 1);
    thread->events[thread->count++] = (Event){address, subject ? subject : last_call, size, kind, since};
    steps_recorded = steps;
    if (thread->count >= (living > 1 ? MOST_EVENTS : EVENTS_ALONE))
        replay();
}

static void on_turn(ThreadId id, ULong blocks)
{
    if (id == running)
        return;
    if (threads[id].count)
        replay();
    threads[running].last_call = last_call;
    last_call = threads[running = id].last_call;
}

static void on_create(ThreadId parent, ThreadId id)
{
    replay();
    living++;
    highest = VG_MAX(highest, id);
    threads[id].last_call = last_call ? last_call : site_at(0);
    if (!threads[id].events) /* not zeroed, so that only the part in use takes memory */
        threads[id].events = VG_(malloc)("tracer", MOST_EVENTS * sizeof(Event));
}

static void on_exit(ThreadId id) { living--; }

static void before_call(ThreadId id, UInt number, UWord *arguments, UInt count)
{
    UWord operation = number == __NR_futex ? arguments[1] & 127 : VKI_FUTEX_WAIT;
    if (operation != VKI_FUTEX_WAIT && operation != VKI_FUTEX_WAIT_BITSET)
        replay();
}

static void after_call(ThreadId id, UInt number, UWord *arguments, UInt count, SysRes result) {}

static void on_map(Addr start, SizeT size, Bool reads, Bool writes, Bool runs, ULong image)
{
    replay();
    drop_blocks(start, size);
    forget_pages(start, size);
}

static void on_kernel_write(CorePart part, ThreadId id, Addr start, SizeT size)
{
    if (size >> PAGE_BITS && last_call) {
        replay();
        touch_pages(id, id == running ? last_call : threads[id].last_call, start, size);
    }
}

static Bool on_request(ThreadId id, UWord *arguments, UWord *result)
{
    if (arguments[0] == ALLOCATED)
        record(arguments[1], allocation_site(id), arguments[2], ALLOCATE);
    return arguments[0] == ALLOCATED;
}

static Bool is_system_code(Addr address)
{
    static const HChar *names[] = {"libc.so*", "libm.so*", "libpthread.so*", "ld-*", "ld64.*", "libstdc++.so*",
                                   "libgfortran.so*", "libgomp.so*", "libomp.so*", "libiomp5.so*"};
    const DebugInfo *image = VG_(find_DebugInfo)(VG_(current_DiEpoch)(), address);
    for (UInt at = 0; image && at < sizeof names / sizeof *names; at++)
        if (VG_(string_match)(names[at], VG_(DebugInfo_get_soname)(image)))
            return True;
    return !image || VG_(strstr)(VG_(DebugInfo_get_filename)(image), "/vgpreload_");
}

static void add_store(IRSB *block, void *variable, IRExpr *value)
{
    addStmtToIRSB(block, IRStmt_Store(Iend_LE, mkIRExpr_HWord((HWord)variable), value));
}

static void add_steps(IRSB *block, UInt *count)
{
    if (!*count)
        return;
    IRTemp before = newIRTemp(block->tyenv, Ity_I64), after = newIRTemp(block->tyenv, Ity_I64);
    addStmtToIRSB(block, IRStmt_WrTmp(before, IRExpr_Load(Iend_LE, Ity_I64, mkIRExpr_HWord((HWord)&steps))));
    addStmtToIRSB(block, IRStmt_WrTmp(after, IRExpr_Binop(Iop_Add64, IRExpr_RdTmp(before), mkIRExpr_HWord(*count))));
    add_store(block, &steps, IRExpr_RdTmp(after));
    *count = 0;
}

typedef struct {
    IRExpr *address, *guard;
    Int size;
    Bool writes;
} Access;

static Access access_of(const IRStmt *statement, const IRTypeEnv *types)
{
#define SIZE(value) sizeofIRType(typeOfIRExpr(types, value))
    const __auto_type of = &statement->Ist;
    IRType wide, loaded;
    switch (statement->tag) {
    case Ist_WrTmp:
        if (of->WrTmp.data->tag != Iex_Load)
            return (Access){0};
        return (Access){of->WrTmp.data->Iex.Load.addr, NULL, SIZE(of->WrTmp.data), False};
    case Ist_Store:
        return (Access){of->Store.addr, NULL, SIZE(of->Store.data), True};
    case Ist_StoreG:
        return (Access){of->StoreG.details->addr, of->StoreG.details->guard, SIZE(of->StoreG.details->data), True};
    case Ist_LoadG:
        typeOfIRLoadGOp(of->LoadG.details->cvt, &wide, &loaded);
        return (Access){of->LoadG.details->addr, of->LoadG.details->guard, sizeofIRType(loaded), False};
    case Ist_CAS:
        return (Access){of->CAS.details->addr, NULL, SIZE(of->CAS.details->dataLo), True};
    case Ist_LLSC:
        return of->LLSC.storedata ? (Access){of->LLSC.addr, NULL, SIZE(of->LLSC.storedata), True} : (Access){0};
    default:
        return (Access){0};
    }
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *given, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *machine, IRType guest_word, IRType host_word)
{
    IRSB *block = deepCopyIRSBExceptStmts(given);
    Bool is_own = !is_system_code(closure->readdr);
    Addr instruction = 0;
    UInt count = 0;
    for (Int at = 0; at < given->stmts_used; at++) {
        IRStmt *statement = given->stmts[at];
        if (statement->tag == Ist_IMark)
            instruction = statement->Ist.IMark.addr, count++;
        if (statement->tag == Ist_CAS || statement->tag == Ist_LLSC)
            count += ATOMIC_STEPS;
        if (statement->tag == Ist_Exit)
            add_steps(block, &count);
        addStmtToIRSB(block, statement);
        Access access = instruction ? access_of(statement, given->tyenv) : (Access){0};
        if (access.address) {
            IRExpr **arguments = mkIRExprVec_4(access.address, mkIRExpr_HWord(is_own ? (HWord)site_at(instruction) : 0),
                                               mkIRExpr_HWord(access.size), mkIRExpr_HWord(access.writes));
            IRDirty *call = unsafeIRDirty_0_N(0, "record", VG_(fnptr_to_fnentry)(record), arguments);
            call->guard = access.guard ? access.guard : call->guard;
            addStmtToIRSB(block, IRStmt_Dirty(call));
        }
    }
    add_steps(block, &count);
    if (is_own && given->jumpkind == Ijk_Call)
        add_store(block, &last_call, mkIRExpr_HWord((HWord)site_at(instruction)));
    return block;
}

static Bool take_option(const HChar *option) { return VG_STR_CLO(option, "--folder", folder); }

static void print_usage(void) { VG_(printf)("    --folder=DIR    where each process writes its counts\n"); }

static void start(void)
{
    VG_(clo_vex_control).guest_chase = False; /* so that each call ends a block */
    VG_(clo_vex_control).guest_max_insns = BLOCK_STEPS;
    VG_(clo_vex_control).iropt_unroll_thresh = 0;
    threads = NEW(VG_N_THREADS, Thread);
    open_tally();
    open_objects();
    open_caches();
}

static void finish(Int status)
{
    replay();
    describe_objects();
    for (const DebugInfo *image = NULL; (image = VG_(next_DebugInfo)(image));)
        describe("L\t%s", VG_(DebugInfo_get_filename)(image));
    describe("R\t%llu\t%u", steps, highest);
    write_tally(folder);
}

static void introduce(void)
{
    VG_(details_name)("tracer");
    VG_(details_description)("misses and transfers by data object");
    VG_(details_copyright_author)("Part of slurm-hetero.");
    VG_(details_bug_reports_to)("slurm-hetero");
    VG_(basic_tool_funcs)(start, instrument, finish);
    VG_(needs_command_line_options)(take_option, print_usage, print_usage);
    VG_(needs_client_requests)(on_request);
    VG_(needs_syscall_wrapper)(before_call, after_call);
    VG_(track_start_client_code)(on_turn);
    VG_(track_pre_thread_ll_create)(on_create);
    VG_(track_pre_thread_first_insn)(add_stack);
    VG_(track_pre_thread_ll_exit)(on_exit);
    VG_(track_new_mem_mmap)(on_map);
    VG_(track_post_mem_write)(on_kernel_write);
}

VG_DETERMINE_INTERFACE_VERSION(introduce)
