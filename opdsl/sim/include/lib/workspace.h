// The global memory that a launch sets aside for the libraries.
#pragma once

#include "model/keywords.h"

#define __kfc_workspace__

namespace AscendC {
namespace Model {

// Stands for the workspace that the vendor's runtime passes unseen. The model keeps nothing in it.
inline uint8_t runtimeWorkspace;
// A core is a thread.
inline thread_local uint8_t* systemWorkspace = &runtimeWorkspace;

}  // namespace Model

inline void SetSysWorkspace(GM_ADDR workspace) { Model::systemWorkspace = workspace; }
inline void SetSysWorkspaceForce(GM_ADDR workspace) { SetSysWorkspace(workspace); }
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) { return workspace; }

}  // namespace AscendC

inline GM_ADDR GetSysWorkSpacePtr() { return AscendC::Model::systemWorkspace; }
