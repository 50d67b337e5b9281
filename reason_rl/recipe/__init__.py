"""Recipes: one YAML file drives preparation, training and evaluation."""

from reason_rl.recipe.loading import Recipe, load_recipe, recipe_parser

__all__ = ["Recipe", "load_recipe", "recipe_parser"]
