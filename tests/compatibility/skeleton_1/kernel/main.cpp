// Runs `centre` on cases that `opdsl eval` wrote, and saves each result beside its golden.
//
// Usage: centre_custom [--actual] [CASE_FOLDER...]
// With --actual, the results go under each case's actual/ instead, at the paths of their goldens.
#include "launch.h"
#include "op_host/centre_custom_plan.h"
#include "opdsl_harness.h"

namespace opdsl {
namespace centre_custom {

void Run_variant_default(const Case& files, const Settings& settings, const Device& device)
{
    Tiling t{};
    settings.Read("M", t.dim_M);
    settings.Read("K", t.dim_K);
    const std::string failure = variant_default::Plan(t, device.chip);
    Require(failure.empty(), failure);

    const DeviceTensor xOnDevice(4 * t.dim_K * t.dim_M, files.Input("input/input_x.bin"));
    const DeviceTensor yOnDevice(4 * t.dim_K * t.dim_M);
    Launch_variant_default(device.stream, xOnDevice.Address(), yOnDevice.Address(), t);
    device.Wait();
    yOnDevice.Save(files.Result("output/golden.bin", "output/output.bin"));
}

void RunCase(const Case& files, const Device& device)
{
    const Settings settings(files.Input("manifest.json"));
    if (true) {
        return Run_variant_default(files, settings, device);
    }
    throw std::runtime_error("the project has no variant for these params; emit it with this case selected");
}

}  // namespace centre_custom
}  // namespace opdsl

int main(int argc, char* argv[])
{
    const bool keepsResultsApart = argc > 1 && std::string(argv[1]) == "--actual";
    const char* current = argv[0];
    try {
        const opdsl::Device device;
        int next = 1 + keepsResultsApart;
        do {
            current = next < argc ? argv[next] : ".";
            opdsl::centre_custom::RunCase({current, keepsResultsApart}, device);
        } while (++next < argc);
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "%s: error: %s\n", current, failure.what());
        return 1;
    }
    return 0;
}
