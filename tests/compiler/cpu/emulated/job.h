#pragma once

// One call of a CPU image, as a file that another process can run. Both ends are 64-bit and little-endian.

#include <cstring>
#include <string>
#include <vector>

#include "runtime/abi/call.h"
#include "runtime/abi/image.h"

namespace kiln::cpu::testing {

struct Job {
  struct Tensor {
    int parameter = 0;
    std::string bytes;  ///< from element [0, 0, ...] on
  };
  Image image;
  Call call;
  std::vector<Tensor> tensors;
};

/// Moves a job to its bytes or from them.
class JobFile {
 public:
  static std::string write(Job job) {
    JobFile file("");
    file.move_job(job);
    return file.bytes_;
  }

  static Job read(std::string bytes) {
    Job job;
    JobFile(std::move(bytes)).move_job(job);
    return job;
  }

 private:
  explicit JobFile(std::string bytes) : bytes_(std::move(bytes)), reads_(!bytes_.empty()) {}

  void move_bytes(void* data, std::size_t count) {
    if (count == 0) return;
    if (reads_) {
      std::memcpy(data, &bytes_.at(at_), count);
    } else {
      bytes_.append(static_cast<const char*>(data), count);
    }
    at_ += count;
  }

  template <typename Plain>
  void move(Plain& value) {
    move_bytes(&value, sizeof value);
  }

  template <typename List>
  List& move_size(List& list) {
    std::size_t size = list.size();
    move(size);
    list.resize(size);
    return list;
  }

  template <typename List>
  void move_list(List& list) {
    move_size(list);
    move_bytes(list.data(), list.size() * sizeof list[0]);
  }

  void move_step(std::variant<ClearStep, LaunchStep>& step) {
    bool launches = step.index() == 1;
    move(launches);
    if (!launches) return move(std::get<ClearStep>(step));
    LaunchStep& launch = reads_ ? step.emplace<LaunchStep>() : std::get<LaunchStep>(step);
    move(launch.grid_x);
    move(launch.grid_y);
    move(launch.shared_bytes);
    move_list(launch.arguments);
  }

  void move_job(Job& job) {
    move_list(job.image.arch);
    move(job.image.format);
    move_list(job.image.code);
    move_list(job.image.launch_plan.formula.nodes);
    move(job.image.launch_plan.workspace_bytes);
    for (auto& step : move_size(job.image.launch_plan.steps)) move_step(step);
    move(job.call);
    for (Job::Tensor& tensor : move_size(job.tensors)) {
      move(tensor.parameter);
      move_list(tensor.bytes);
    }
  }

  std::string bytes_;
  bool reads_;
  std::size_t at_ = 0;
};

}  // namespace kiln::cpu::testing
