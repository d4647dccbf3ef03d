// Gives each recorded step its time. Steps are taken in the order of their starts, which is how cores come to share the memory.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <queue>

#include "model/shared_memory.h"

namespace AscendC::Model {
namespace {

constexpr size_t kMostShown = 50000;  // steps of a lane

struct Unit {
    double free = 0, busyUntil = 0, busy = 0;
};

class Timeline {
public:
    Timeline() : next_(lanes_.size()), waiting_(lanes_.size()), units_(launch_.Cores() * PIPE_ALL)
    {
        for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
            Offer(lane);
        }
        while (!ready_.empty()) {
            const auto [time, lane] = ready_.top();
            ready_.pop();
            Take(lane, time);
            for (uint32_t each : std::exchange(waiting_[lane], {})) {
                Offer(each);
            }
            Offer(lane);
        }
        RequireAllTimed();
    }

    // The steps are those of the block that ends last.
    void Write(std::FILE* file) const
    {
        std::fprintf(file, "launch\t%f\t%f\t%f\t%f\n", Opening(), end_, memory_.memoryTime, memory_.l2Time);
        for (size_t unit = 0; unit < units_.size(); ++unit) {
            std::fputs("busy", file);
            Name(file, unit / PIPE_ALL, pipe_t(unit % PIPE_ALL));
            std::fprintf(file, "\t%f\n", units_[unit].busy);
        }
        for (const Lane& lane : lanes_) {
            for (size_t at = 0; BlockOf(lane.core) == BlockOf(lastCore_) && at < Std::min(lane.steps.size(), kMostShown); ++at) {
                if (const Step& step = lane.steps[at]; step.cycles > 0) {
                    std::fputs("step", file);
                    Name(file, lane.core, lane.pipe);
                    std::fprintf(file, "\t%f\t%f\t%s\t%d\t%s\n", step.start, step.end, step.call.name, step.call.site.line, step.call.site.file);
                }
            }
        }
    }

private:
    bool IsCube(int core) const { return core >= launch_.Vectors(); }
    int64_t BlockOf(int core) const { return IsCube(core) ? launch_.IndexOf(core) : core / launch_.VectorsPerBlock(); }
    double Opening() const { return rates_.launch + rates_.launchOfACore * Std::min(launch_.blocks, launch_.BlocksAtOnce()); }

    // Blocks beyond those that run at once take the cores of the earlier ones.
    int64_t CoresAtOnce(int core) const { return launch_.BlocksAtOnce() * (IsCube(core) ? 1 : launch_.VectorsPerBlock()); }

    void Name(std::FILE* file, int core, pipe_t pipe) const
    {
        std::fprintf(file, "\t%s\t%d\t%s", IsCube(core) ? "cube" : "vector", static_cast<int>(launch_.IndexOf(core) % CoresAtOnce(core)), NameOf(pipe));
    }

    std::vector<Dependence> DependencesOf(uint32_t number) const
    {
        const Lane& lane = lanes_[number];
        const size_t at = next_[number], end = at + 1 < lane.steps.size() ? lane.steps[at + 1].firstDependence : lane.dependences.size();
        std::vector<Dependence> all(lane.dependences.begin() + lane.steps[at].firstDependence, lane.dependences.begin() + end);
        const int core = number / kLanesOfACore;
        for (int64_t earlier = core - CoresAtOnce(core); at == 0 && launch_.IndexOf(core) >= CoresAtOnce(core); earlier -= CoresAtOnce(core)) {
            const size_t before = all.size();
            for (uint32_t each = earlier * kLanesOfACore; each < (earlier + 1) * kLanesOfACore; ++each) {
                lanes_[each].steps.empty() ? void() : all.push_back({{each, static_cast<int32_t>(lanes_[each].steps.size()) - 1}});
            }
            if (all.size() > before || launch_.IndexOf(earlier) < CoresAtOnce(core)) {
                break;
            }
        }
        all.erase(std::remove_if(all.begin(), all.end(), [](const Dependence& each) { return each.step.index < 0; }), all.end());
        return all;
    }

    // Steps that wait in a circle never become ready, and the estimate would leave them out.
    void RequireAllTimed() const
    {
        for (uint32_t number = 0; number < lanes_.size(); ++number) {
            if (const Lane& lane = lanes_[number]; next_[number] < lane.steps.size()) {
                Fail(lane.steps[next_[number]].call, Rule::kCrossCore, {"it gets no time on ", launch_.KindOf(lane.core), launch_.IndexOf(lane.core),
                     ", since steps wait for each other in a circle, as when a block waits for one that needs its core"});
            }
        }
    }

    const Step& StepAt(StepId id) const { return lanes_[id.lane].steps[id.index]; }
    Unit& UnitOf(const Lane& lane) { return units_[lane.core * PIPE_ALL + lane.pipe]; }

    void Offer(uint32_t number)
    {
        Lane& lane = lanes_[number];
        if (next_[number] == lane.steps.size()) {
            return;
        }
        Step& step = lane.steps[next_[number]];
        step.start = Std::max(Opening(), UnitOf(lane).free);
        for (const Dependence& each : DependencesOf(number)) {
            if (static_cast<size_t>(each.step.index) >= next_[each.step.lane]) {
                return waiting_[each.step.lane].push_back(number);
            }
            const Step& other = StepAt(each.step);
            step.start = Std::max(step.start, (each.kind == Dependence::kOnEnd ? other.end : other.start) + each.delay);
            step.end = Std::max(step.end, each.kind == Dependence::kTrailing ? other.end : 0);
        }
        ready_.emplace(step.start, number);
    }

    void Take(uint32_t number, double time)
    {
        Lane& lane = lanes_[number];
        const size_t at = next_[number]++, lastSpan = at + 1 < lane.steps.size() ? lane.steps[at + 1].firstSpan : lane.spans.size();
        Step& step = lane.steps[at];
        Unit& unit = UnitOf(lane);
        const double earliestEnd = step.end;
        step.start = Std::max(time, unit.free);
        SharedMemory::Served served{step.start + step.cycles / rates_.gigahertz, 0};
        if (step.firstSpan < lastSpan) {
            const double port = IsCube(lane.core) ? rates_.cubeCoreBytes : rates_.vectorCoreBytes;
            served = memory_.Transfer(step.start, step.cycles, port, &lane.spans[step.firstSpan], lane.spans.data() + lastSpan);
        }
        unit.free = Std::max(served.sent, earliestEnd);
        step.end = Std::max(Std::max(unit.free, served.arrived), at > 0 ? lane.steps[at - 1].end : 0);
        if (step.cycles > 0) {
            unit.busy += Std::max(0.0, step.end - Std::max(step.start, unit.busyUntil));
            unit.busyUntil = Std::max(unit.busyUntil, step.end);
        }
        if (step.end > end_) {
            end_ = step.end;
            lastCore_ = lane.core;
        }
    }

    const Rates& rates_ = *RatesOfChip();
    const Launching& launch_ = ThisLaunch();
    std::deque<Lane>& lanes_ = Recording::Lanes();
    SharedMemory memory_{rates_};
    std::vector<size_t> next_;                    // the first step of each lane that has no time yet
    std::vector<std::vector<uint32_t>> waiting_;  // for each lane, those that need one of its later steps
    std::vector<Unit> units_;
    std::priority_queue<std::pair<double, uint32_t>, std::vector<std::pair<double, uint32_t>>, std::greater<>> ready_;
    double end_ = Opening();
    int lastCore_ = 0;
};

}  // namespace

void WriteTimeline()
{
    if (std::FILE* file = std::fopen(std::getenv("OPDSL_MODEL_TIMELINE"), "a")) {
        Timeline().Write(file);
        std::fclose(file);
    }
}

}  // namespace AscendC::Model
