"""Write the built-in agent's prompts, with the user's instructions that apply to them."""

from dataclasses import dataclass

from branchwise.agents.base import PromptContext
from branchwise.agents.context import locations
from branchwise.agents.context.files import FileContext
from branchwise.agents.context.instructions import Instructions
from branchwise.env.project import Project

MIN_EDIT, MAX_EDIT = 200, 6000  # tokens
_MAX_INSTRUCTIONS, _SMALL_INSTRUCTIONS = 24_000, 600  # characters


def instructions_budget(context_budget: int, is_small: bool = False) -> int:
    return min(context_budget // 6, _SMALL_INSTRUCTIONS if is_small else _MAX_INSTRUCTIONS)


@dataclass(frozen=True)
class Prompter:
    project: Project
    instructions: Instructions

    def common_instructions(self, budget: int) -> str:
        """Quote the instructions for the working folder, which are the same in every attempt."""
        return self.instructions.quoted([self.project.policy.folder], budget)

    def opening(
        self,
        context: PromptContext,
        view: FileContext,
        context_budget: int,
        nested_budget: int,
        **more: object,
    ) -> str:
        """Word the opening. `nested_budget` is for the instructions of shown and cited files."""
        project = self.project
        cited = locations.citations(project.policy.folder, view.sizes, context.subject)
        paths = [*(file.path for file in view.files), *(path for path, _ in cited)]
        nested = self.instructions.quoted(paths, nested_budget, seen=view.instructions)
        variables = {"tools": False, "leads": "", "small": None, "nested_instructions": nested}
        return project.prompts(
            "edit", goal=context.goal, assignment=context, view=view, room=context_budget,
            shown=view.files, commands=project.commands, folder=project.policy.folder,
            edit=project.policy.edit, editable_tests=project.policy.editable_tests(),
            **variables | more,
        )  # fmt: skip
