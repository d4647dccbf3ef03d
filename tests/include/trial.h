// Calls the host functions of the operator that has been registered above, and first prints its definition.
#pragma once

#include <iostream>
#include <map>

#include "register/op_def_registry.h"

inline const ops::OpDef::Record& definition = *ops::OpDef::Registered().at(0);

struct Trial {
    // A list has the tensor in `inputs`, if there is one, and then those of `later`.
    Trial(std::map<size_t, gert::Tensor> inputs, std::vector<const void*> attrs, std::vector<gert::Tensor> later = {})
    {
        size_t place = 0;
        for (const ops::OpParamDef& input : definition.inputs) {
            std::vector<gert::Tensor> members(inputs.count(place), inputs.count(place) ? inputs[place] : gert::Tensor());
            if (input.presence == ops::DYNAMIC) {
                members.insert(members.end(), later.begin(), later.end());
                length = members.size();
            }
            node.inputs.Add(members), ++place;
        }
        for (const ops::OpParamDef& output : definition.outputs) {
            node.outputs.Add(std::vector<gert::Tensor>(output.presence == ops::DYNAMIC ? length : 1));
        }
        node.attrs.values = attrs;
    }

    bool Infers()
    {
        gert::InferShapeContext shapes(node);
        gert::InferDataTypeContext types(node);
        return definition.inferShape(&shapes) == ge::GRAPH_SUCCESS && definition.inferDataType(&types) == ge::GRAPH_SUCCESS;
    }

    // It sees only the outputs that have a dtype by now.
    bool Tiles()
    {
        const std::vector<gert::Tensor> all = node.outputs.tensors;
        node.outputs.tensors = Outputs();
        const bool succeeds = definition.core.tile(&tiling) == ge::GRAPH_SUCCESS;
        return node.outputs.tensors = all, succeeds;
    }

    std::vector<gert::Tensor> Outputs() const
    {
        std::vector<gert::Tensor> found = node.outputs.tensors;
        while (!found.empty() && found.back().dtype == ge::DT_UNDEFINED) {
            found.pop_back();
        }
        return found;
    }

    size_t length = 0;
    gert::Node node;
    gert::TilingContext tiling{node, 1 << 16};
};

inline const bool isPrinted = [] {
    const auto mark = [](ops::Option option) { return option == ops::OPTIONAL ? "?" : option == ops::DYNAMIC ? "*" : ""; };
    std::cout << definition.name << ':';
    for (const auto* side : {&definition.inputs, &definition.outputs}) {
        for (const ops::OpParamDef& each : *side) {
            std::cout << (side == &definition.inputs ? " in " : " out ") << each.name << mark(each.presence) << '/' << each.dtypes.size()
                      << (each.isReported ? "/reported" : "") << (side == &definition.inputs && !each.isMadeContiguous ? "/strided" : "");
        }
    }
    for (const ops::OpAttrDef& each : definition.attrs) {
        std::cout << " attr " << each.name << mark(each.presence) << '/' << each.kind;
        for (size_t at = 0; each.presence == ops::OPTIONAL && at < each.defaults.size(); ++at) {
            std::cout << (at ? "," : "=") << each.defaults[at];
        }
    }
    for (const std::string& family : definition.core.families) {
        std::cout << " on " << family;
    }
    return bool(std::cout << '\n');
}();
