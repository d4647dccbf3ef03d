// The global memory that a launch sets aside for the libraries, and the kernel's own part behind it.
#pragma once

#include "model/breach.h"
#include "model/keywords.h"

// The driver has a kernel with such a parameter call SetSysWorkspace.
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
GM_ADDR GetUserWorkspace(GM_ADDR workspace, OPDSL_SITE);

}  // namespace AscendC

inline GM_ADDR GetSysWorkSpacePtr() { return AscendC::Model::systemWorkspace; }
