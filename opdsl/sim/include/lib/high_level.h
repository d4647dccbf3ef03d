// The high-level APIs, which are built on the model's core.
#pragma once
